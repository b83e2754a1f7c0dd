#include "format/csv/csv.h"

#include <absl/strings/str_replace.h>

#include "base/text.h"
#include "model/profile/known_figures.h"

namespace sonde {

std::string csv_text(std::string_view text, std::string_view separator) {
  std::string field = printable(text);
  const size_t first = field.find_first_not_of(' ');
  if (first != std::string::npos && std::string_view{"=+-@"}.find(field[first]) != std::string_view::npos)
    field.insert(field.begin(), '\'');
  // Where the separator is a comma, a spreadsheet of some locales splits at semicolons.
  if (field.find_first_of(separator == "," ? ";\"" : "\"") == std::string::npos &&
      field.find(separator) == std::string::npos)
    return field;
  return '"' + absl::StrReplaceAll(field, {{"\"", "\"\""}}) + '"';
}

void write_csv(Sink& out, const Profile& profile, const Presentation& presentation) {
  const RunFacts& run = profile.run;
  const auto figure = [](const auto& value) { return value ? std::to_string(*value) : std::string{}; };
  out.print(
      "name,object,calls,total_ns,self_ns,mean_ns,max_ns,untimed_calls{},sampled_calls,total_error_ns,self_"
      "error_ns,lower_bound\n",
      run.per_thread ? ",pid,tid,thread" : "");
  for (const ThreadProfile& thread : profile.threads) {
    for (const auto& [function, totals] : presented_rows(profile, thread.totals, presentation)) {
      const KnownFigures known{run, totals};
      out.print("{},{},{},{},{},{},{},{}", csv_text(function->name), csv_text(function->object),
                figure(known.calls), figure(known.total_ns), figure(known.self_ns), figure(known.mean_ns),
                figure(known.max_ns), figure(known.untimed_calls));
      if (run.per_thread) out.print(",{},{},{}", thread.pid, thread.tid, csv_text(thread.name));
      out.print(",{},{},{},{}\n", figure(known.sampled_calls), figure(known.total_error_ns),
                figure(known.self_error_ns), function->is_lower_bound);
    }
  }
}

}  // namespace sonde
