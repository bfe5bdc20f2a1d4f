# Fails unless LIBRARY has a versioned name, and exports exactly the functions of HEADER and the
# state that it shares with other binaries.

execute_process(COMMAND ${NM} --dynamic --defined-only --just-symbols ${LIBRARY}
                OUTPUT_VARIABLE exported COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(exported UNIX_COMMAND "${exported}")
file(READ ${HEADER} header)
string(REGEX MATCHALL "\nCUFERRY_API [a-z_ *]+ cuferry_[a-z_0-9]+" declared "${header}")
list(TRANSFORM declared REPLACE ".* " "")
list(APPEND declared cuferry_process_v0_1)
list(SORT exported)
list(SORT declared)
if(NOT exported STREQUAL declared)
  message(FATAL_ERROR "It exports ${exported}, but the header declares ${declared}")
endif()

execute_process(COMMAND ${READELF} --dynamic ${LIBRARY} OUTPUT_VARIABLE dynamic
                COMMAND_ERROR_IS_FATAL ANY)
if(NOT dynamic MATCHES "soname: .libcuferry\\.so\\.[0-9]+\\.[0-9]+" OR dynamic MATCHES "libcuda")
  message(FATAL_ERROR "It lacks a versioned name, or needs a library of CUDA's: ${dynamic}")
endif()
