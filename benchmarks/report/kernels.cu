// Gives the program cuferry's kernels.

#include <cuferry/cuferry.cuh>
