# Builds as part of Kinglet, or on its own against an installed Kinglet, as an app would.
cmake_minimum_required(VERSION 3.25)
project(kinglet_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(kinglet 0.1 REQUIRED)
endif()

foreach(name chat writing_style)
  add_executable(${name}_example ${name}.cpp)
  target_link_libraries(${name}_example PRIVATE kinglet::kinglet)
endforeach()
