#include "view/page.h"

#include <absl/strings/str_replace.h>

#include <algorithm>

#include "base/files/embedded_files.h"
#include "base/text.h"
#include "view/page_data.h"

extern "C" const char sonde_page_files[];

namespace sonde {
namespace {

// Joins the modules into one, without their imports. main.js comes last, since it alone runs on loading.
void write_script(Sink& out, std::vector<EmbeddedFile> files) {
  std::ranges::stable_partition(files, [](const EmbeddedFile& file) { return file.name != "main.js"; });
  for (const EmbeddedFile& file : files) {
    if (!file.name.ends_with(".js")) continue;
    for (const std::string_view line : split(file.text, '\n')) {
      if (!line.starts_with("import ")) out.print("{}\n", line);
    }
  }
}

// All traced text is in `data`, which the script puts on the page as text and never as markup.
void write_document(Sink& out, const std::string& data) {
  const std::vector<EmbeddedFile> files = embedded_files(sonde_page_files);
  const auto text_of = [&](std::string_view name) {
    return std::ranges::find(files, name, &EmbeddedFile::name)->text;
  };
  out.write(text_of("page.html"));
  out.print("<style>\n{}</style>\n", text_of("page.css"));
  out.print("<script id=\"data\" type=\"application/json\">{}</script>\n",
            absl::StrReplaceAll(data, {{"<", "\\u003c"}}));
  out.write("<script type=\"module\">\n");
  write_script(out, files);
  out.write("</script>\n");
}

}  // namespace

void write_page(Sink& out, const PageContent& content) { write_document(out, page_data(content)); }

void write_page(Sink& out, const Comparison& comparison) { write_document(out, page_data(comparison)); }

}  // namespace sonde
