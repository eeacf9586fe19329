/* A library with none of the functions that anyone looks for. */
int unrelated(void) { return 0; }
