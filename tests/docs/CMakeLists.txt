# Compiles each `cpp` block of the manual as the body of a function, with the names in context.cuh.
# A block that is fenced as `c++` lists declarations, and is left out.

file(GLOB pages CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/docs/*.md")
list(APPEND pages "${PROJECT_SOURCE_DIR}/README.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})

set(samples "#include \"context.cuh\"\n")
set(count 0)
foreach(page IN LISTS pages)
  file(READ "${page}" rest)
  cmake_path(GET page FILENAME name)
  while(rest MATCHES "\n```cpp\n([^`]*)```(.*)")
    set(rest "${CMAKE_MATCH_2}")
    math(EXPR count "${count} + 1")
    # The context has every header, so a sample's own includes come to nothing.
    string(APPEND samples "void sample_${count}() {\n#line 1 \"a sample in ${name}\"\n"
           "${CMAKE_MATCH_1}}\n")
  endwhile()
endforeach()
if(count EQUAL 0)
  message(FATAL_ERROR "Found no code samples in the manual")
endif()

file(CONFIGURE OUTPUT samples.cu CONTENT "@samples@" @ONLY)
add_library(cuferry_doc_samples OBJECT "${CMAKE_CURRENT_BINARY_DIR}/samples.cu")
target_include_directories(cuferry_doc_samples PRIVATE .)
target_link_libraries(cuferry_doc_samples PRIVATE cuferry_development)
# A sample may show a result and leave it unused.
target_compile_options(cuferry_doc_samples PRIVATE --diag-suppress=177)
