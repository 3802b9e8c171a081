# Cross-compiles for 64-bit Arm Linux, with tests run by qemu. Run .ci/arm-sysroot first.
# qemu takes its CPU model from QEMU_CPU: cortex-a53, cortex-a76, or by default max.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)

if("$ENV{XDG_CACHE_HOME}" STREQUAL "")
  set(CMAKE_FIND_ROOT_PATH "$ENV{HOME}/.cache/kinglet-dev/arm64")
else()
  set(CMAKE_FIND_ROOT_PATH "$ENV{XDG_CACHE_HOME}/kinglet-dev/arm64")
endif()
if(NOT EXISTS "${CMAKE_FIND_ROOT_PATH}/stamp")
  message(FATAL_ERROR "${CMAKE_FIND_ROOT_PATH} has no arm64 libraries: run .ci/arm-sysroot")
endif()
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)

# GCC notes at length that its ABI for some structs changed in 2020.
set(CMAKE_CXX_FLAGS_INIT -Wno-psabi)
