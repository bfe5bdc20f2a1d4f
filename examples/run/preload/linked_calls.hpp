#pragma once

namespace run {

/// Has the program and its libraries call our functions wherever they link to the driver's. It
/// looks only at those that have been loaded since it last ran. Thread-safe.
void redirect_linked_calls();

}  // namespace run
