#include "format/folded/folded.h"

#include <algorithm>

#include "base/text.h"

namespace sonde {
namespace {

std::string frame_text(std::string_view name) {
  std::string text = printable(name);
  std::ranges::replace(text, ';', ':');
  return text;
}

}  // namespace

void write_folded(Sink& out, const Profile& profile) {
  std::vector<std::string> frames;
  frames.reserve(profile.functions.size());
  for (const Function& function : profile.functions) frames.push_back(frame_text(function.name));
  for (const ThreadProfile& thread : profile.threads) {
    const CallTree& tree = thread.tree;
    std::string line = profile.run.per_thread
                           ? fmt::format("{}-{}/{};", frame_text(thread.name), thread.pid, thread.tid)
                           : "";
    std::vector<size_t> ends{line.size()};
    const auto by_name = [&](NodeId a, NodeId b) {
      return frames[tree[a].function] < frames[tree[b].function];
    };
    tree.walk(by_name, [&](std::span<const NodeId> path) {
      const CallTree::Node& node = tree[path.back()];
      ends.resize(path.size());
      line.resize(ends.back());
      line += frames[node.function];
      if (const uint64_t value = profile.run.has_times ? node.self_ns : node.calls) {
        out.write(line);
        out.print(" {}\n", value);
      }
      line += ';';
      ends.push_back(line.size());
      return !out.failed();
    });
  }
}

}  // namespace sonde
