#include "model/stacks/frame_names.h"

#include "base/text.h"

namespace sonde {

void FrameNames::append(CodePlace place, bool is_return, std::vector<FrameId>& stack) {
  const auto [known, is_new] = known_[is_return ? 1 : 0].try_emplace(place);
  if (is_new) {
    const auto first = static_cast<uint32_t>(runs_.size());
    name(place, is_return);
    known->second = {first, static_cast<uint32_t>(runs_.size()) - first};
  }
  for (uint32_t i = 0; i < known->second.count; ++i) stack.push_back(runs_[known->second.first + i]);
}

void FrameNames::append(const Sample& sample, size_t index, std::vector<FrameId>& stack) {
  if (sample.given_frames.empty()) return append(sample.stack[index], index != 0, stack);
  const auto [known, is_new] = given_.try_emplace(sample.given_frames[index]);
  if (is_new) known->second = frames_.number_of(*known->first);
  stack.push_back(known->second);
}

void FrameNames::name_all(const Sample& sample, std::vector<FrameId>& stack) {
  stack.clear();
  for (size_t i = 0; i < sample.stack.size(); ++i) append(sample, i, stack);
  if (sample.is_truncated) stack.push_back(truncated());
}

void FrameNames::name(CodePlace place, bool is_return) {
  const BinaryName& binary = binaries_.name(place.binary);
  const PlaceName symbol = binaries_.symbol_at(place);
  Frame frame{binaries_.function_name(place.binary, symbol.symbol), binary.label(), binary.path, 0,
              binary.in_kernel()};
  // Code without a symbol is named after the start of its function, so that the function is one frame.
  if (symbol.symbol.empty()) {
    if (const std::optional<uint64_t> start = binaries_.unnamed_function_at(place))
      frame.function = fmt::format("{}+{:#x}", frame.object, *start);
    else
      frame.address = place.address;
  }
  if (is_return && symbol.offset != 0) --place.address;
  const std::vector<SourceFrame> sources =
      detail_.inlined || detail_.source ? binaries_.source_at(place) : std::vector<SourceFrame>{};
  const auto source_of = [&](const SourceFrame& source) {
    return detail_.source && source.line.line != 0
               ? fmt::format("{}:{}", base_name(source.line.file), source.line.line)
               : "";
  };
  for (size_t i = 0; detail_.inlined && i + 1 < sources.size(); ++i) {
    runs_.push_back(frames_.number_of({binaries_.function_name(place.binary, sources[i].function),
                                       frame.object, frame.path, 0, false, true, source_of(sources[i])}));
  }
  if (!sources.empty()) frame.source = source_of(detail_.inlined ? sources.back() : sources.front());
  runs_.push_back(frames_.number_of(std::move(frame)));
}

}  // namespace sonde
