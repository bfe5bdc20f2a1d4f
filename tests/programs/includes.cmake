# Fails if HEADERS, compiled with FLAGS, bring in any of the implementation or what only it needs.

list(TRANSFORM HEADERS PREPEND "-includecuferry/")
execute_process(COMMAND ${COMPILER} -std=c++17 ${FLAGS} ${HEADERS} -M -x c++ /dev/null
                OUTPUT_VARIABLE included COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(included UNIX_COMMAND "${included}")
if(NOT included MATCHES "cuferry/types.h")
  message(FATAL_ERROR "The compiler listed none of cuferry's headers")
endif()

list(FILTER included EXCLUDE REGEX "cuferry/detail/(front|common)/")
list(FILTER included INCLUDE REGEX
     "cuferry/detail/|nvtx|/(cuda|dlfcn|fcntl|unistd|mman|stat|syscall|futex)\\.h|/thread$")
if(included)
  message(FATAL_ERROR "These leak to the program: ${included}")
endif()
