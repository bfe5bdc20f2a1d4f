# Adds the target dlpack_header, which gives <dlpack/dlpack.h> in version 1.3 or later.
#
# The header is taken from CUFERRY_DLPACK_DIR if that is set. Otherwise it comes from a Python
# package that ships it, or from the system.

function(cuferry_check_dlpack result folder)
  file(STRINGS "${folder}/dlpack.h" minor REGEX "define DLPACK_MINOR_VERSION ([3-9]|[1-9][0-9])")
  if(NOT minor)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import sys; print(*filter(None, sys.path), sys.prefix, sep=';', end='')"
  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
find_path(
  CUFERRY_DLPACK_DIR dlpack.h
  HINTS ${python_path}
  PATH_SUFFIXES tvm_ffi/include/dlpack torch/include/ATen include/ATen include/dlpack dlpack
  VALIDATOR cuferry_check_dlpack
  DOC "The folder that holds dlpack.h, in version 1.3 or later")

if(NOT CUFERRY_DLPACK_DIR)
  message(FATAL_ERROR "DLPack's header was not found in version 1.3 or later. Install the Python "
                      "package apache-tvm-ffi, or set CUFERRY_DLPACK_DIR to the header's folder.")
endif()

# A copy keeps the header's neighbours off the include path, where PyTorch's would hide CUDA's.
configure_file("${CUFERRY_DLPACK_DIR}/dlpack.h" dlpack_header/dlpack/dlpack.h COPYONLY)
add_library(dlpack_header INTERFACE)
target_include_directories(dlpack_header SYSTEM
                           INTERFACE "${CMAKE_CURRENT_BINARY_DIR}/dlpack_header")
