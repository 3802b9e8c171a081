cmake_minimum_required(VERSION 3.25)
project(kinglet VERSION 0.1.0 LANGUAGES C CXX)

include(CMakeDependentOption)
option(KINGLET_INFERENCE_ONLY "Leave out training and packing, for a smaller app" OFF)
cmake_dependent_option(KINGLET_COMMAND "Build the kinglet command" ${PROJECT_IS_TOP_LEVEL}
                       "NOT CMAKE_CROSSCOMPILING;NOT KINGLET_INFERENCE_ONLY" OFF)
cmake_dependent_option(KINGLET_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL} "NOT KINGLET_INFERENCE_ONLY" OFF)
option(KINGLET_EXAMPLES "Build the examples" OFF)
cmake_dependent_option(KINGLET_BENCHMARKS "Build the benchmarks" OFF "NOT KINGLET_INFERENCE_ONLY" OFF)
option(KINGLET_INSTALL "Add the rules for cmake --install" ${PROJECT_IS_TOP_LEVEL})
option(KINGLET_BUNDLE "Make one archive with the dependencies inside" OFF)
option(KINGLET_JNI "Build the library that the Kotlin interface loads" OFF)
cmake_dependent_option(KINGLET_OPENMP "Offer OpenMP's threads, if the compiler has them" ${PROJECT_IS_TOP_LEVEL}
                       "NOT KINGLET_BUNDLE" OFF)
option(KINGLET_WERROR "Treat warnings as errors" OFF)
set(KINGLET_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER "")
  endif()
  set(CMAKE_C_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}" CACHE STRING "The C compiler's launcher")
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(third_party/dependencies.cmake)
include(cmake/flags.cmake)
include(cmake/size.cmake)

# What Kinglet's own code may include. Apps see include/ alone.
add_library(kinglet_internals INTERFACE)
target_include_directories(kinglet_internals INTERFACE include src .)
target_link_libraries(kinglet_internals INTERFACE kinglet_dependencies)

include(cmake/parts.cmake)

set(library_objects ${kinglet_inference_objects} ${kinglet_training_objects} ${kinglet_quantization_objects})
if(KINGLET_INFERENCE_ONLY)
  set(library_objects ${kinglet_inference_objects} ${kinglet_stubs_objects})
endif()
add_library(kinglet STATIC ${library_objects})
add_library(kinglet::kinglet ALIAS kinglet)
set_target_properties(kinglet PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(kinglet PUBLIC cxx_std_20)
target_include_directories(kinglet PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(kinglet PRIVATE $<BUILD_INTERFACE:kinglet_internals>)
target_link_options(kinglet INTERFACE ${sanitizer_flags})
include(kernels/kernels.cmake)

if(KINGLET_BUNDLE)
  include(cmake/bundle.cmake)
endif()

if(KINGLET_JNI)
  include(cmake/jni.cmake)
endif()

if(KINGLET_EXAMPLES)
  add_subdirectory(examples)
endif()

# The command, the tests and the benchmarks all reach inside.
link_libraries(kinglet_internals)

add_library(kinglet_eval STATIC EXCLUDE_FROM_ALL ${kinglet_eval_objects})
target_link_libraries(kinglet_eval PUBLIC kinglet)

if(KINGLET_COMMAND)
  add_library(kinglet_cli_parts STATIC ${kinglet_cli_objects})
  target_link_libraries(kinglet_cli_parts PUBLIC kinglet_eval kinglet_cli_dependencies)
  add_executable(kinglet_cli src/tools/main.cpp)
  target_link_libraries(kinglet_cli PRIVATE kinglet_cli_parts)
  set_target_properties(kinglet_cli PROPERTIES OUTPUT_NAME kinglet)
endif()

if(KINGLET_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(KINGLET_BENCHMARKS)
  add_subdirectory(bench)
endif()

if(KINGLET_INSTALL)
  include(cmake/install.cmake)
endif()
