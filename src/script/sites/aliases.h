// Resolves a probe's points, through any aliases, to sites and the statements that run there.
#pragma once

#include "script/sites/site.h"

namespace sonde::script {

// One piece of a handler, and the file that its names are looked up from. It is the probe's body, an alias's
// body, or the test in a point's `if`.
struct Fragment {
  enum class Role { body, alias, test };

  const Syntax* syntax;
  const File* file;
  Role role = Role::body;
};

struct Binding {
  std::vector<Site> sites;
  std::vector<Fragment> fragments;  // In the order in which they run.
  Location at;
};

// Fails for a point that is not optional and has no site.
Result<std::vector<Binding>> bind(const ProbeDefinition& probe, const File& file, Environment& env);

}  // namespace sonde::script
