# What the program shares with its tests, which link the CPU model in place of the runtime.
add_library(cuferry_report_code OBJECT arguments.cpp diagnosis.cpp facts.cpp json.cpp measure.cpp
                                       resources.cpp text.cpp timing.cpp units.cpp)
target_link_libraries(cuferry_report_code PUBLIC cuferry_development)

add_executable(cuferry-report gpu.cpp kernels.cu main.cpp)
target_link_libraries(cuferry-report PRIVATE cuferry_report_code)
# It gets copied to other machines, whose drivers may be too old to compile this toolkit's PTX.
set_target_properties(cuferry-report PROPERTIES CUDA_ARCHITECTURES all-major
                                                CUDA_RUNTIME_LIBRARY Static)

if(CUFERRY_INSTALL)
  install(TARGETS cuferry-report)
endif()

if(CUFERRY_BUILD_TESTS)
  add_subdirectory(tests)
endif()
