#include "model/graph/coroutine_nester.h"

#include <gmock/gmock.h>

#include <array>
#include <map>

#include "property.h"

namespace sonde {
namespace {

// Notes each call's path, and whether every end was that of its stack's innermost call.
struct NestedPaths final : GraphSink {
  std::map<int64_t, std::vector<std::string>> open;
  std::vector<std::string> paths;
  bool is_balanced = true;

  void enter(const CallStep& call) override {
    std::vector<std::string>& stack = open[call.stack()];
    stack.emplace_back(call.function);
    paths.emplace_back();
    for (const std::string& function : stack) paths.back() += "/" + function;
  }
  void leave(const CallStep& call) override {
    std::vector<std::string>& stack = open[call.stack()];
    is_balanced &= !stack.empty() && stack.back() == call.function;
    if (!stack.empty()) stack.pop_back();
  }
};

CallStep step_on(int64_t thread, uint64_t coroutine, std::string_view function) {
  return {.thread = thread, .function = function, .coroutine = {1, coroutine}};
}

TEST(CoroutineNester, AThreadsCallGoesBeneathTheCoroutineThatRunsThere) {
  NestedPaths sink;
  CoroutineNester nester{sink};
  nester.enter(step_on(1, 0xa0, "first"));
  nester.enter(step_on(1, 0xb0, "second"));
  nester.enter(step_on(1, 0, "write"));
  nester.leave(step_on(1, 0, "write"));
  nester.enter(step_on(2, 0xb0, "moved"));
  nester.enter(step_on(1, 0, "futex"));
  EXPECT_THAT(sink.paths,
              testing::ElementsAre("/first", "/second", "/second/write", "/second/moved", "/futex"));
}

TEST(CoroutineNester, EveryStackStaysBalanced) {
  check_property([] {
    NestedPaths sink;
    CoroutineNester nester{sink};
    // Three coroutines, which may turn up on either thread, and the two threads' own calls.
    std::array<std::vector<std::string>, 5> stacks;
    const auto step_of = [&](size_t stack, int64_t thread) {
      return stack < 3 ? step_on(thread, 0x100 * (stack + 1), stacks[stack].back())
                       : step_on(static_cast<int64_t>(stack) - 2, 0, stacks[stack].back());
    };
    const auto leave = [&](size_t stack, int64_t thread) {
      nester.leave(step_of(stack, thread));
      stacks[stack].pop_back();
    };
    size_t calls = 0;
    for (const uint8_t choice :
         *rc::gen::container<std::vector<uint8_t>>(rc::gen::resize(100, rc::gen::arbitrary<uint8_t>()))) {
      const size_t stack = choice / 4 % stacks.size();
      const int64_t thread = 1 + (choice & 1);
      if ((choice & 2) != 0 && !stacks[stack].empty()) {
        leave(stack, thread);
      } else {
        stacks[stack].push_back(std::to_string(++calls));
        nester.enter(step_of(stack, thread));
      }
    }
    for (size_t stack = 0; stack < stacks.size(); ++stack) {
      while (!stacks[stack].empty()) leave(stack, 1);
    }
    RC_ASSERT(sink.is_balanced && sink.paths.size() == calls);
    for (const auto& [id, stack] : sink.open) RC_ASSERT(stack.empty());
  });
}

}  // namespace
}  // namespace sonde
