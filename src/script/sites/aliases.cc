#include "script/sites/aliases.h"

#include <algorithm>

#include "base/text.h"

namespace sonde::script {
namespace {

using Role = Fragment::Role;
using Components = std::span<const Component>;

constexpr size_t kDeepest = 50;
constexpr size_t kMostSteps = 100'000;

// What has accumulated on the path through aliases from the script's probe.
struct AliasPath {
  std::vector<Fragment> fragments;
  std::string probe;  // The outermost alias's name.
  std::string point;  // The text of the point that stands for this one, if there is one.
  bool only_target = false;
  size_t depth = 0;
};

// Returns how many components of `used` match the alias's name, if it does. `**` stands for any number of
// components.
std::optional<size_t> prefix_matched(Components used, Components name) {
  if (name.empty()) return 0;
  if (used.empty()) return std::nullopt;
  const bool is_deep = used[0].name.find("**") != std::string::npos;
  if (used[0].argument != name[0].argument || !glob_matches(used[0].name, name[0].name) ||
      (name[0].name.starts_with("__") && !used[0].name.starts_with("__")))
    return std::nullopt;
  if (const std::optional<size_t> rest = prefix_matched(used.subspan(1), name.subspan(1))) return *rest + 1;
  return is_deep ? prefix_matched(used, name.subspan(1)) : std::nullopt;
}

class Binder {
 public:
  Binder(Environment& env, std::vector<Binding>& out) : env_(env), out_(out) {}

  // Returns whether any of the points exists.
  Result<bool> bind_list(std::span<const Point> points, Components suffix, const File& file,
                         const AliasPath& path) {
    bool any = false;
    for (const Point& listed : points) {
      if (path.depth == 0) at_ = listed.at;
      Point point{listed.components, listed.at};
      point.components.insert(point.components.end(), suffix.begin(), suffix.end());
      AliasPath inner = path;
      if (listed.condition)
        inner.fragments.insert(inner.fragments.begin(), {&listed.condition, &file, Role::test});
      if (++inner.depth > kDeepest || ++steps_ > kMostSteps) {
        is_fatal_ = true;
        return error_at(at_, "these aliases lead round in a circle, or to too many points");
      }
      const size_t before = out_.size();
      const Result<void> bound = bind_point(point, file, inner);
      if (!bound) out_.resize(before);
      if (!bound && (is_fatal_ || !listed.is_optional)) return bound.error();
      if (!bound) last_miss_ = bound.error();
      any |= static_cast<bool>(bound);
      if (bound && listed.is_sufficient) break;
    }
    return any;
  }

 private:
  struct Match {
    Defined<ProbeDefinition> alias;
    const Point* name;
    size_t length;
  };

  // A suffix is passed on only by the aliases with the longest name that fits, and the script's hide the
  // library's.
  std::vector<Match> aliases_for(const Point& point, const File& from) const {
    std::vector<Match> matches;
    for (const Defined<ProbeDefinition>& alias : env_.script.aliases()) {
      if (from.source->is_builtin && !alias.file->source->is_builtin) continue;
      for (const Point& name : alias.definition->names) {
        if (const std::optional<size_t> length = prefix_matched(point.components, name.components))
          matches.push_back({alias, &name, *length});
      }
    }
    const std::vector<Match> all = matches;
    std::erase_if(matches, [&](const Match& one) {
      const Components suffix = Components{point.components}.subspan(one.length);
      return std::ranges::any_of(suffix, [](const Component& part) { return has_wildcard(part.name); }) ||
             std::ranges::any_of(all, [&](const Match& other) {
               if (other.length > one.length)
                 return prefix_matched(one.name->components,
                                       Components{other.name->components}.first(std::min(
                                           one.name->components.size(), other.name->components.size())))
                     .has_value();
               return one.alias.file->source->is_builtin && !other.alias.file->source->is_builtin &&
                      other.name->text() == one.name->text();
             });
    });
    return matches;
  }

  Result<void> bind_point(const Point& point, const File& file, const AliasPath& path) {
    const bool is_pattern =
        std::ranges::any_of(point.components, [](const Component& one) { return has_wildcard(one.name); });
    const std::vector<Match> matches = aliases_for(point, file);
    bool any = false;
    for (const auto& [alias, name, length] : matches) {
      const Components suffix = Components{point.components}.subspan(length);
      AliasPath inner = path;
      if (Point whole{name->components}; inner.probe.empty() && inner.point.empty()) {
        whole.components.insert(whole.components.end(), suffix.begin(), suffix.end());
        inner.probe = whole.text();
      }
      inner.fragments.insert(alias.definition->is_epilogue ? inner.fragments.end() : inner.fragments.begin(),
                             {&alias.definition->body, alias.file, Role::alias});
      const size_t before = out_.size();
      const Result<bool> bound = bind_list(alias.definition->points, suffix, *alias.file, inner);
      if (!bound && (is_fatal_ || !is_pattern)) return bound.error();
      if (!bound) out_.resize(before);
      if (bound && *bound && !alias.file->source->is_builtin) env_.script.use(*alias.file);
      any |= bound && *bound;
    }
    if (!is_pattern && !matches.empty()) return any ? Result<void>{} : last_miss_;
    const Result<void> native = bind_native(point, path);
    return any ? Result<void>{} : native;
  }

  Result<void> bind_native(const Point& point, AliasPath path) {
    Result<Found> found = find_sites(point, env_);
    if (!found) return miss(point, path, found.error());
    if (!found->stands_for.empty()) {
      path.point = point.text();
      path.only_target = true;
      const File& made =
          *TRY(env_.script.add_builtin(fmt::format("probe __made = {} {{}}", found->stands_for)));
      TRY(bind_list(made.aliases.front().points, {}, made, path));
    }
    if (!found->test.empty()) {
      const File& made =
          *TRY(env_.script.add_builtin(fmt::format("probe __made = never if ({}) {{}}", found->test)));
      path.fragments.insert(path.fragments.begin(),
                            {&made.aliases.front().points.front().condition, &made, Role::test});
    }
    for (Site& site : found->sites) {
      if (!path.point.empty()) site.point = path.point;
      site.probe = path.probe.empty() ? site.point : path.probe;
      site.only_target |= path.only_target;
    }
    if (!found->sites.empty()) out_.push_back({std::move(found->sites), path.fragments, at_});
    return {};
  }

  Error miss(const Point& point, const AliasPath& path, const Error& why) const {
    const Location where = point.at.source->is_builtin ? at_ : point.at;
    if (!why.message.empty())
      return error_at(where, "{}{}: {}",
                      point.at.source->is_builtin && !path.probe.empty() ? path.probe + " needs " : "",
                      point.text(), why.message);
    std::vector<std::string> names = point_families();
    for (const Defined<ProbeDefinition>& alias : env_.script.aliases()) {
      for (const Point& name : alias.definition->names) names.push_back(name.text());
    }
    std::erase_if(names, [](const std::string& name) { return name.starts_with("__"); });
    std::vector<std::string> near = near_matches(point.text(), names);
    if (near.empty()) near = near_matches(point.components.front().name, names);
    return error_at(where, "there is no probe point {}{}", point.text(), did_you_mean(near));
  }

  Environment& env_;
  std::vector<Binding>& out_;
  Location at_;
  Error last_miss_;
  size_t steps_ = 0;
  bool is_fatal_ = false;
};

}  // namespace

Result<std::vector<Binding>> bind(const ProbeDefinition& probe, const File& file, Environment& env) {
  std::vector<Binding> bindings;
  TRY(Binder{env, bindings}.bind_list(probe.points, {}, file, {{{&probe.body, &file}}}));
  return bindings;
}

}  // namespace sonde::script
