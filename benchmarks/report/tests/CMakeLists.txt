set(topics arguments diagnosis facts measure output timing)
list(TRANSFORM topics APPEND _test.cpp OUTPUT_VARIABLE sources)

cuferry_add_model_executable(report_tests ${sources})
target_include_directories(report_tests PRIVATE ..)
target_link_libraries(report_tests PRIVATE cuferry_report_code Catch2::Catch2WithMain)
# measure_test.cpp makes these calls misbehave.
target_link_options(report_tests PRIVATE LINKER:--wrap=cudaMallocHost,--wrap=cudaMemcpy)

foreach(topic IN LISTS topics)
  cuferry_add_catch_test(report.${topic} report_tests ${topic})
endforeach()

add_test(NAME report.program COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:cuferry-report> -P
                                     ${CMAKE_CURRENT_SOURCE_DIR}/program.cmake)
set_tests_properties(report.program PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
