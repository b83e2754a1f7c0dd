#include "script/run/kernel_reader.h"

#include <array>

#include "ir/builder.h"

namespace sonde::script {
namespace {

enum Answer : uint32_t { kIsRead, kTask, kValue };

}  // namespace

// The handler's arguments are an address and a size. A size of zero asks for a string.
Result<KernelReader> KernelReader::create(Backend& kernel, size_t longest_text) {
  using ir::Condition;
  const ir::Table table =
      TRY(kernel.declare({.name = "answer", .words = static_cast<uint32_t>(kValue + longest_text / 8 + 1)}));
  ir::Builder builder;
  const ir::Row answer = builder.row(table);
  const ir::Int address = builder.input(ir::Input::word, 0);
  const ir::Int size = builder.input(ir::Input::word, 1);
  builder.store(answer, kIsRead, 0);
  builder.store(answer, kTask, builder.input(ir::Input::task));
  builder.when(size, Condition::equal, 0, [&] {
    builder.store_text(answer, kValue, builder.read_text(address, longest_text, builder.end()));
  });
  for (size_t bytes = 1; bytes <= sizeof(int64_t); ++bytes)
    builder.when(size, Condition::equal, static_cast<int64_t>(bytes),
                 [&] { builder.store(answer, kValue, builder.read(address, bytes, builder.end())); });
  builder.store(answer, kIsRead, 1);
  KernelReader made;
  made.handler_ = TRY(kernel.load(builder.finish()));
  made.kernel_ = &kernel;
  made.answers_ = table;
  return made;
}

bool KernelReader::ask(int64_t address, int64_t size) const {
  return handler_(std::array{address, size}) && answer(kIsRead) != 0;
}

int64_t KernelReader::task() const {
  ask(0, -1);
  return answer(kTask);
}

std::optional<int64_t> KernelReader::number(int64_t address, size_t size) const {
  return ask(address, static_cast<int64_t>(size)) ? std::optional{answer(kValue)} : std::nullopt;
}

std::optional<std::string> KernelReader::text(int64_t address) const {
  if (!ask(address, 0)) return std::nullopt;
  return reinterpret_cast<const char*>(kernel_->read_words(answers_, kValue, answers_.words - kValue).data());
}

}  // namespace sonde::script
