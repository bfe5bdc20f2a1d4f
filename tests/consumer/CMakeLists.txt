# A user's project. It takes cuferry from FROM_GIT or FROM_FOLDER if one of them is set, and
# otherwise finds it installed.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES ${LANGUAGE})

if(FROM_GIT)
  include(FetchContent)
  FetchContent_Declare(cuferry GIT_REPOSITORY ${FROM_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(cuferry)
  get_directory_property(added DIRECTORY "${cuferry_SOURCE_DIR}" BUILDSYSTEM_TARGETS)
  get_directory_property(folders DIRECTORY "${cuferry_SOURCE_DIR}" SUBDIRECTORIES)
  list(FILTER added EXCLUDE REGEX "libcudacxx|^cuferry(_compiled|_shared)?$")
  if(folders OR added OR CMAKE_BUILD_TYPE)
    message(FATAL_ERROR "cuferry changed more than it should: ${added} ${folders}")
  endif()
elseif(FROM_FOLDER)
  add_subdirectory("${FROM_FOLDER}" cuferry)
else()
  find_package(cuferry 0.1 REQUIRED)
endif()

add_executable(consumer ${MAIN})
target_link_libraries(consumer PRIVATE cuferry::${LIBRARY})
