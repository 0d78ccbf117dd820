# add_subdirectory() this folder, and link tracesink::posix, or tracesink::client for a link of
# your own. Built by itself, it also makes the examples whose dependencies it finds.
cmake_minimum_required(VERSION 3.19)
project(tracesink C)

add_library(tracesink_client STATIC tracesink.c)
add_library(tracesink::client ALIAS tracesink_client)
target_include_directories(tracesink_client PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_features(tracesink_client PUBLIC c_std_99)

if(UNIX)
  add_library(tracesink_posix STATIC tracesink_posix.c)
  add_library(tracesink::posix ALIAS tracesink_posix)
  target_link_libraries(tracesink_posix PUBLIC tracesink_client)
  # An Android app links these into a shared library.
  set_target_properties(tracesink_client tracesink_posix PROPERTIES POSITION_INDEPENDENT_CODE ON)
endif()

if(NOT UNIX OR NOT CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  return()
endif()

add_executable(hello examples/hello.c)
target_link_libraries(hello PRIVATE tracesink::posix)

find_package(OpenSSL 1.1.1 QUIET)
if(OPENSSL_FOUND)
  add_executable(hello_tls examples/hello_tls.c)
  target_link_libraries(hello_tls PRIVATE tracesink::posix OpenSSL::SSL)
endif()

# Pass -Dexecutorch_DIR=PACKAGE/share/cmake, where PACKAGE is the folder of ExecuTorch's wheel.
if(executorch_DIR)
  enable_language(CXX)
  find_package(executorch REQUIRED)
  add_executable(executorch_runner examples/executorch_runner.cpp)
  target_compile_features(executorch_runner PRIVATE cxx_std_17)
  target_compile_definitions(executorch_runner PRIVATE ${EXECUTORCH_COMPILE_DEFINITIONS})
  target_include_directories(executorch_runner SYSTEM PRIVATE ${EXECUTORCH_INCLUDE_DIRS})
  target_link_libraries(executorch_runner PRIVATE tracesink::posix ${EXECUTORCH_LIBRARIES})
endif()
