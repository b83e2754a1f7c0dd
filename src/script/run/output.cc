#include "script/run/output.h"

#include <unistd.h>

#include <algorithm>

#include "base/files/output_file.h"

namespace sonde::script {
namespace {

constexpr unsigned kPrivate = 0600;

bool is_control(char c) { return c >= 0 && c < ' ' && c != '\n' && c != '\t'; }

}  // namespace

Result<std::unique_ptr<Output>> Output::open(const std::string& path, const Program& program) {
  auto made = std::make_unique<Output>();
  made->path_ = path;
  made->sink_ = path.empty() ? descriptor_sink(STDOUT_FILENO, "standard output")
                             : TRY(create_stream_file(path, kPrivate, OldContents::replace));
  made->is_terminal_ = path.empty() && ::isatty(STDOUT_FILENO) != 0;
  const auto note = [&](std::string_view literal) {
    if (const auto* first = std::ranges::find_if(literal, is_control); first != literal.end())
      made->own_controls_.emplace(first, literal.end());
  };
  for (const Handler& handler : program.handlers) {
    for (const Node* node : handler.nodes) {
      if (node->kind == Node::Kind::text) note(node->text);
      for (size_t i = 0; node->kind == Node::Kind::format && i < node->format->size(); ++i)
        note((*node->format)[i].before);
    }
  }
  for (const Global& global : program.globals) note(global.initial.word);
  return made;
}

void Output::escape(size_t start) {
  const std::string all{text_.text().substr(start)};
  text_.cut(start);
  for (std::string_view rest = all; !rest.empty();) {
    const auto plain = static_cast<size_t>(std::ranges::find_if(rest, is_control) - rest.begin());
    text_.put_printable_lines(rest.substr(0, plain));
    rest.remove_prefix(plain);
    const auto own = std::ranges::find_if(
        own_controls_, [&](const std::string& control) { return rest.starts_with(control); });
    const std::string_view piece = rest.substr(0, own != own_controls_.end() ? own->size() : 1);
    if (own != own_controls_.end()) {
      text_.put(piece);
    } else {
      text_.put_printable(piece);
    }
    rest.remove_prefix(piece.size());
  }
}

void Output::flush() {
  sink_->write(text_.text());
  sink_->flush();
  text_.cut();
}

Result<void> Output::switch_file() {
  if (path_.empty()) return {};
  std::unique_ptr<Sink> next =
      TRY(create_stream_file(fmt::format("{}.{}", path_, ++files_), kPrivate, OldContents::replace));
  flush();
  return std::exchange(sink_, std::move(next))->finish();
}

Result<void> Output::finish() {
  flush();
  return sink_->finish();
}

}  // namespace sonde::script
