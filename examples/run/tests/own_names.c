// A library that doesn't link to the driver, and has its own uses for the driver's names.

#include <stddef.h>

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)

// Loaders such as cuew keep each function that they have looked up in a variable of its name.
int (*cuMemcpyHtoD_v2)(void) = NULL;

int cuMemcpyDtoH_v2(void) { return 42; }

__attribute__((weak)) int cuMemcpyAsync(void);

int has_its_own_names(void) {
  cuMemcpyHtoD_v2 = cuMemcpyDtoH_v2;
  return cuMemcpyHtoD_v2() == 42 && cuMemcpyAsync == NULL;
}

// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
