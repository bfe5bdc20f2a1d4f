#pragma once

// The choice of cases for `--quick`.

#include <string>
#include <vector>

namespace bench {

/// The family of a case, which is its name up to the first slash. The twins are the family `busy`.
std::string family_of(const std::string& name);

/// Those of `names` that the short form runs, in the same order. Every family is among them.
/// @throws std::logic_error if the short form asks for a case that isn't in `names`.
std::vector<std::string> short_form_of(const std::vector<std::string>& names);

}  // namespace bench
