# Cross-compiles for 64-bit Arm Linux with clang and libc++, which the Android NDK has too.
include("${CMAKE_CURRENT_LIST_DIR}/aarch64-linux.cmake")
set(CMAKE_C_COMPILER clang-22)
set(CMAKE_CXX_COMPILER clang++-22)
set(CMAKE_C_COMPILER_TARGET aarch64-linux-gnu)
set(CMAKE_CXX_COMPILER_TARGET aarch64-linux-gnu)

set(CMAKE_CXX_FLAGS_INIT "-stdlib++-isystem ${CMAKE_FIND_ROOT_PATH}/usr/lib/llvm-22/include/c++/v1")
# Only the static libc++ is of the headers' version, so programs and libraries both take it inside.
foreach(kind EXE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++")
endforeach()
set(CMAKE_CXX_STANDARD_LIBRARIES_INIT "-stdlib=libc++ -L${CMAKE_FIND_ROOT_PATH}/usr/lib/llvm-22/lib")
