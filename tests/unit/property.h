#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>

// Checks a property on the same inputs in every run, unless RC_PARAMS asks for others.
template <typename Property>
void check_property(Property property) {
  ::setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  const auto result = rc::detail::checkTestable(property);
  std::ostringstream message;
  printResultMessage(result, message);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << message.str();
}
