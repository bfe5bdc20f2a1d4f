// Gives the module the kernels, which move strided device tensors and batches of small ones.

#include <cuferry/cuferry.cuh>
