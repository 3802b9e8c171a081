cmake_minimum_required(VERSION 3.22)
project(kinglet VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include(CMakeDependentOption)
cmake_dependent_option(KINGLET_COMMAND "Build the kinglet command" ON "NOT CMAKE_CROSSCOMPILING" OFF)
include(third_party/dependencies.cmake)

# Results must not depend on which multiplies the compiler chose to fuse.
add_compile_options(-Wall -Wextra -Wshadow -Werror -ffp-contract=off)
# GCC 12 sees overlaps that are not there in std::string (its bug 105329).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/")
add_library(kinglet STATIC ${library_sources})
target_include_directories(kinglet PUBLIC include src .)
target_link_libraries(kinglet PUBLIC kinglet_dependencies)
include(kernels/kernels.cmake)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "/main.cpp")
if(KINGLET_COMMAND AND cli_sources)
  add_library(kinglet_cli_parts STATIC ${cli_sources})
  target_link_libraries(kinglet_cli_parts PUBLIC kinglet CLI11::CLI11 CURL::libcurl)
  target_compile_definitions(kinglet_cli_parts PUBLIC KINGLET_VERSION="${PROJECT_VERSION}")
  add_executable(kinglet_cli src/cli/main.cpp)
  target_link_libraries(kinglet_cli PRIVATE kinglet_cli_parts)
  set_target_properties(kinglet_cli PROPERTIES OUTPUT_NAME kinglet)
endif()

enable_testing()
add_subdirectory(tests)
