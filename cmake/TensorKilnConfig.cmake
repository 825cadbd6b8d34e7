# Gives the targets TensorKiln::kiln, which is the shared library, and TensorKiln::kiln_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/TensorKilnTargets.cmake)
