#pragma once

#include <atomic>
#include <cstddef>

#include "../request.hpp"

namespace run {

/// A call that costs less than this goes straight to the driver. It is zero until the settings have
/// been read, and stays zero if every call is to be reported.
inline std::atomic<std::size_t> least_cost_to_show{0};

/// The engine library's handler, which this loads on first need. Null if a call of that cost
/// should go straight to the driver, as all do if the loading fails or takes long.
request_handler handler_for(std::size_t cost);

}  // namespace run
