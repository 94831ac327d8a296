# cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(transom_examples C Fortran)
find_package(transom 0.1 REQUIRED)

add_executable(histogram histogram.c)
target_link_libraries(histogram transom::transom)

add_executable(histogram_static histogram.c)
target_link_libraries(histogram_static transom::static)

foreach(example indexed_exchange array_sections)
  add_executable(${example} ${example}.f90)
  target_link_libraries(${example} transom::fortran)
endforeach()
