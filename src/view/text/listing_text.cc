#include "view/text/listing_text.h"

#include <algorithm>

#include "base/text.h"

namespace sonde {

void write_listing(Sink& out, const Listing& listing) {
  for (const Listed& entry : listing.entries) {
    std::string remark;
    if (entry.kind == ListedKind::kernel && !entry.object.empty()) remark = " in " + printable(entry.object);
    if (entry.kind == ListedKind::option) remark = entry.in_use == true ? ", on" : ", off";
    if (entry.kind != ListedKind::option && entry.in_use == true) remark = ", in use";
    out.print("  {:<50} [{}{}]\n",
              printable(entry.alias.empty() ? entry.name : entry.name + " OR " + entry.alias),
              kind_title(entry.kind), remark);
    if (!entry.detail.empty()) out.print("      {}\n", printable(entry.detail));
    for (const ListedField& field : entry.fields) out.print("      {}\n", printable(field.declaration));
  }
}

void write_checks(Sink& out, std::string_view kernel_release, std::span<const Check> checks,
                  const std::optional<Screen>& screen) {
  out.print("{}\n\n", styled(screen, Style::heading,
                             fmt::format("Linux {}: {} of {} facilities work", printable(kernel_release),
                                         std::ranges::count(checks, true, &Check::works), checks.size())));
  for (const Check& check : checks) {
    if (check.works) {
      out.print(
          "  yes  {}{}\n", check.title,
          check.detail.empty() ? "" : styled(screen, Style::faint, " (" + printable(check.detail) + ")"));
      continue;
    }
    out.print("  {}\n         Why: {}\n         Affects: {}\n",
              styled(screen, Style::warning, fmt::format("NO   {}", check.title)), printable(check.detail),
              check.affects.empty() ? "no command of sonde" : check.affects);
  }
}

}  // namespace sonde
