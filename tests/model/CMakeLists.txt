add_library(cuferry_model OBJECT driver.cpp kernels.cpp memory.cpp runtime.cpp state.cpp stream.cpp)
target_link_libraries(cuferry_model PRIVATE cuferry_development)
target_include_directories(cuferry_model BEFORE PUBLIC include)
set_target_properties(cuferry_model PROPERTIES POSITION_INDEPENDENT_CODE ON)
