#include "every_call.cpp"  // NOLINT(bugprone-suspicious-include)
