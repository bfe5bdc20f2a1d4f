add_library(cuferry_support OBJECT buffers.cpp pattern.cpp streams.cpp)
target_include_directories(cuferry_support INTERFACE ..)
target_link_libraries(cuferry_support PUBLIC cuferry_development)
