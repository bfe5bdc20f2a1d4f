# Adds cuferry::compiled, which builds the implementation once, in the consumer's own build and with
# its compiler and flags. It is built only if something links it.

if(NOT TARGET cuferry::compiled)
  set(cuferry_source "${CMAKE_CURRENT_BINARY_DIR}/cuferry_compiled.cpp")
  file(CONFIGURE OUTPUT "${cuferry_source}" CONTENT "#include <cuferry/src.hpp>\n")
  add_library(cuferry_compiled STATIC EXCLUDE_FROM_ALL "${cuferry_source}")
  add_library(cuferry::compiled ALIAS cuferry_compiled)
  set_target_properties(cuferry_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(cuferry_compiled PUBLIC CUFERRY_SEPARATE_COMPILATION)
  target_link_libraries(cuferry_compiled PUBLIC cuferry::cuferry)
  # CMake adds the C++ runtime by itself only where the consumer has enabled C++.
  target_link_libraries(cuferry_compiled
                        INTERFACE "$<$<LINK_LANGUAGE:C>:${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES}>")
  unset(cuferry_source)
endif()
