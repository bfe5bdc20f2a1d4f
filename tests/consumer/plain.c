#include <cuferry/cuferry.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if __STDC_VERSION__ != 199901L
#error "the consumer's C standard was not kept"
#endif

// A consumer runs with every GPU hidden.
int main(void) {
  const int from = 1;
  int to = 0;
  const cuferry_status status = cuferry_memcpy(&to, &from, sizeof to, NULL);
  puts(cuferry_last_error());
  const char* const cause = strstr(cuferry_last_error(), "no usable CUDA driver or device");
  return status > 0 && cause != NULL ? EXIT_SUCCESS : EXIT_FAILURE;
}
