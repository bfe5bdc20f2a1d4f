add_library(cuferry_support OBJECT buffers.cpp files.cpp layouts.cpp mirror.cpp numbers.cpp pattern.cpp streams.cpp
                                   tensors.cpp)
target_include_directories(cuferry_support INTERFACE ..)
target_link_libraries(cuferry_support PUBLIC cuferry_development)
# An archive, so that the tests show enable_kernels() pulling the kernels out of one.
add_library(cuferry_support_kernels STATIC kernels.cu)
target_link_libraries(cuferry_support_kernels PRIVATE cuferry_development)
