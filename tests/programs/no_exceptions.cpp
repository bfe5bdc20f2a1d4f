// The C example, as C++ that is built with -fno-exceptions.

#ifdef __cpp_exceptions
#error "this must be built without exceptions"
#endif

#include "../../examples/10_from_c.c"  // NOLINT(bugprone-suspicious-include)
