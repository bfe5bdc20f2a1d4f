#pragma once

#include <string>
#include <vector>

#include "facts.hpp"
#include "figures.hpp"

namespace report {

struct finding {
  std::string id;  ///< For programs; the rest is for people.
  std::string symptom;
  std::string cause;
  std::string remedy;
};

/// What is slow, from the link upward. A cause that the input doesn't show is called unknown, and
/// cuferry is a remedy only where it was measured to help.
std::vector<finding> diagnose(const facts& machine, const figures& measured);

}  // namespace report
