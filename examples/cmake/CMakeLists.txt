cmake_minimum_required(VERSION 3.20)
project(compare C)

find_package(qloom 0.1 REQUIRED)

# A static library of kernels, generated again whenever the catalog or qloom changes.
qloom_add_kernels(mine CATALOG mine.catalog OPS quantize TYPES f32)

# qloom::qloom_static is the other library.
add_executable(compare compare.c)
target_link_libraries(compare PRIVATE mine qloom::qloom)
