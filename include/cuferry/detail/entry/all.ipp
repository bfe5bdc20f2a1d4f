#pragma once

// The functions of <cuferry/cuferry.h>. Start reading here: each checks its arguments, turns them
// into the implementation's types, and turns an exception into a status.

#include <cuferry/detail/entry/compressed.ipp>
#include <cuferry/detail/entry/copies.ipp>
#include <cuferry/detail/entry/engines.ipp>
#include <cuferry/detail/entry/files.ipp>
#include <cuferry/detail/entry/memory.ipp>
#include <cuferry/detail/entry/plans.ipp>
#include <cuferry/detail/entry/pools.ipp>
#include <cuferry/detail/entry/transfers.ipp>
