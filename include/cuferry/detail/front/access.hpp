#pragma once

#include <cuferry/version.hpp>

#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// The one friend of the public classes, through which the public calls reach their insides.
struct access {
  template <class Public>
  static const auto& inner(const Public& object) {
    return object.inner_;
  }

  template <class Public, class Inner>
  static Public wrap(Inner&& inner) {
    return Public(access{}, std::forward<Inner>(inner));
  }
};

}  // namespace detail
CUFERRY_NAMESPACE_END
