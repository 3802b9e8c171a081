# Builds as part of Kinglet, or on its own against an installed Kinglet, as an app would.
cmake_minimum_required(VERSION 3.25)
project(kinglet_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(kinglet 0.1 REQUIRED)
endif()

add_executable(chat_example chat.cpp)
target_link_libraries(chat_example PRIVATE kinglet::kinglet)
