// The ancestors of a set of processes, such as the shell that has started a program.
#pragma once

#include <set>
#include <vector>

#include "target/process.h"

namespace sonde::patch {

class Ancestors {
 public:
  // While a Descendant exists, the set holds the ancestors that its process had at the start, up to sonde.
  class Descendant {
   public:
    Descendant(Ancestors& set, pid_t pid) : set_(set) {
      for (const pid_t ancestor : ancestors_of(pid)) entries_.push_back(set_.pids_.insert(ancestor));
    }
    Descendant(const Descendant&) = delete;
    Descendant& operator=(const Descendant&) = delete;
    ~Descendant() {
      for (const auto entry : entries_) set_.pids_.erase(entry);
    }

   private:
    Ancestors& set_;
    std::vector<std::multiset<pid_t>::iterator> entries_;
  };

  bool contains(pid_t pid) const { return pids_.contains(pid); }

 private:
  std::multiset<pid_t> pids_;  // Each is here once for each descendant.
};

}  // namespace sonde::patch
