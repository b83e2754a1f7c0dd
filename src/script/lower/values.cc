// Lowers the operations that compute a value or use a global.
#include "ir/core/shared_table.h"
#include "script/compile/passes.h"
#include "script/lower/known_keys.h"
#include "script/lower/lowerer.h"

namespace sonde::script {

std::pair<ir::Int, ir::Int> Lowerer::sides(const Node& comparison, std::span<const Part> values) {
  if (comparison.operands[0].is_text()) return {builder_.compare(text_of(values[0]), text_of(values[1])), 0};
  return {number_of(values[0]), number_of(values[1])};
}

ir::Part Lowerer::site_fact(const Node& node) {
  const auto fact = node.as<SiteFact>();
  if (fact == SiteFact::index) return hooks_.site;
  const std::optional<int64_t> known = hooks_.site.constant();
  const std::span<const Site> all = *handler_.sites;
  std::vector<std::string> texts;
  std::vector<int64_t> numbers;
  for (const Site& site : known ? all.subspan(static_cast<size_t>(*known), 1) : all) {
    if (node.is_text()) texts.emplace_back(script::text_of(site, fact).substr(0, node.longest));
    numbers.push_back(site.number);
  }
  if (node.is_text()) return builder_.pick(texts, hooks_.site);
  return known ? Int{numbers[0]} : builder_.table_word(numbers, hooks_.site);
}

ir::Part Lowerer::context(const Node& node) {
  using ir::Input;
  switch (node.as<Context>()) {
    case Context::machine_register: return builder_.input(Input::machine_register, node.number);
    case Context::program_register: return builder_.input(Input::program_register, node.number);
    case Context::word: return builder_.input(Input::word, node.number);
    case Context::result:
      return handler_.site().kind == Site::Kind::syscall ? builder_.input(Input::word, 1)
                                                         : builder_.input(Input::result);
    case Context::load_bias: return hooks_.load_bias();
    case Context::ids: return hooks_.ids();
    case Context::task: return builder_.input(Input::task);
    case Context::user: return builder_.input(Input::user);
    case Context::cpu: return builder_.input(Input::cpu);
    case Context::time: return builder_.input(Input::time);
    case Context::name: return builder_.thread_name();
    case Context::target: return control(kTarget);
    case Context::epoch: return Int{program_.epoch};
    case Context::program: return hooks_.program();
    case Context::process_fact: return builder_.input(Input::process_fact, node.number);
    case Context::pid_level: break;
  }
  return control(kPidLevel);
}

ir::Text Lowerer::read_text(const Node& node, Int address, Int most) {
  const Label bad = builder_.label();
  const Label good = builder_.label();
  const Text text = builder_.read_text(address, node.longest, bad);
  if (most.constant() != text.capacity - 1) builder_.set(text, builder_.slice(text, 0, most));
  builder_.jump(good);
  builder_.place(bad);
  if (most.constant() != program_.limits.text_size - 1) {
    const Label worse = builder_.label();
    builder_.set(text, builder_.read_text(address, most, node.longest, worse));
    builder_.jump(good);
    builder_.place(worse);
  }
  fail(node, address);
  builder_.place(good);
  return text;
}

ir::Part Lowerer::compute(const Node& node, std::span<const Part> values) {
  const auto number = [&](size_t i) { return number_of(values[i]); };
  switch (node.kind) {
    case Kind::number: return Int{node.number};
    case Kind::text: return builder_.text(std::string_view{node.text}.substr(0, node.longest));
    case Kind::site_fact: return site_fact(node);
    case Kind::context: return context(node);
    case Kind::read:
      return fallible(node, number(0), [&](Label bad) {
        return builder_.read(number(0), static_cast<size_t>(node.number), bad);
      });
    case Kind::read_text: return read_text(node, number(0), number(1));
    case Kind::arithmetic:
      if (can_fail(node, program_)) builder_.when(number(1), Condition::equal, 0, [&] { fail(node); });
      return apply(node.as<ir::Op>(), number(0), number(1));
    case Kind::comparison: {
      const auto [a, b] = sides(node, values);
      return builder_.test(a, node.as<Condition>(), b);
    }
    case Kind::concatenation: {
      const Text joined = text_of(copy_of(node, values[0]));
      builder_.append(joined, text_of(values[1]));
      return joined;
    }
    case Kind::length: return builder_.length(text_of(values[0]));
    case Kind::slice: return builder_.slice(text_of(values[0]), number(1), number(2));
    case Kind::byte: return builder_.byte(text_of(values[0]), number(1));
    case Kind::pick: return builder_.pick(names_in(node.as<NameTable>()), number(0));
    case Kind::set_local: assign(local(node.slot), values[0]); [[fallthrough]];
    case Kind::local: return local(node.slot);
    default: return nothing(node);
  }
}

ir::Row Lowerer::look_up(const Node& node, std::span<const Part> values, bool inserts, Label failure) {
  const Global& global = program_.globals[node.slot];
  const ir::Table& table = state_.globals[node.slot].table;
  const bool has_generation = global.home == Global::Home::gathered && state_.has_generations;
  const std::span<const Node> keys = node.keys();
  const bool is_hashed = finds_by_hash(node);
  const auto by_key = [&] {
    std::vector<Part> key;
    for (size_t i = 0; i < keys.size(); ++i)
      key.push_back(is_hashed && keys[i].is_text() ? lower_node(keys[i]) : values[i]);
    if (has_generation) key.emplace_back(generation_);
    return inserts ? builder_.insert(table, key, failure) : builder_.find(table, key, failure);
  };
  if (!is_hashed) return by_key();
  Int hash = ir::kFirstHash;
  for (size_t i = 0; i < keys.size(); ++i) {
    const Int part =
        keys[i].is_text()
            ? builder_.table_word(hashes_by_site(keys[i], *handler_.sites, table.key[i]), hooks_.site)
            : number_of(values[i]);
    hash = ir::record::mixed(hash, part);
  }
  return builder_.find_hashed(table, has_generation ? ir::record::mixed(hash, generation_) : hash, by_key);
}

bool Lowerer::finds_by_hash(const Node& node) const {
  return handler_.engine == Engine::hooks && node.is_on_global() && node.in_kernel &&
         node.kind != Kind::erase && !is_timer_part() && has_only_known_texts(node.keys());
}

// The keys say which call is meant, and so are not needed. The value goes when its call ends.
ir::Part Lowerer::on_kept_value(const Node& node, uint32_t number, const std::vector<Part>& values) {
  if (node.kind == Kind::set_global) hooks_.keep(number, number_of(values.back()));
  if (node.kind == Kind::contains) return hooks_.has_kept(number);
  return node.kind == Kind::global ? hooks_.kept(number) : Int{};
}

ir::Part Lowerer::on_global(const Node& node, const std::vector<Part>& values) {
  if (const std::optional<uint32_t> kept = state_.globals[node.slot].kept_value)
    return on_kept_value(node, *kept, values);
  const Global& global = program_.globals[node.slot];
  const ir::Table& table = state_.globals[node.slot].table;
  const uint32_t word = state_.globals[node.slot].first_word;
  const bool is_gathered = global.home == Global::Home::gathered;
  const auto scalar = [&] { return builder_.row(table, is_gathered ? generation_ : 0); };
  if (node.kind == Kind::erase && node.operands.empty() && is_timer_part()) {
    clear(node.slot);
    return {};
  }
  if (node.kind == Kind::erase && global.is_array()) {
    builder_.erase(table, values);
    return {};
  }
  if (node.changes_global()) {
    Part value;
    if (node.kind != Kind::erase) {
      value = values.back();
    } else if (global.type == ValueType::text) {
      value = builder_.text(size_t{0});
    }
    const ir::Row row =
        !global.is_array() ? scalar()
                           : fallible(node, 0, [&](Label full) { return look_up(node, values, true, full); });
    return change(node, row, word, value);
  }
  Part result = declare(node.is_text(), global.longest);
  const Label missing = builder_.label();
  const Label past = builder_.label();
  const ir::Row row = global.is_array() ? look_up(node, values, false, missing) : scalar();
  if (can_fail(node, program_))
    builder_.branch(StatisticsLayout::write_extract(builder_, row, word, Extractor::count), Condition::equal,
                    0, missing);
  if (node.kind == Kind::contains) {
    assign(result, Int{1});
  } else if (node.kind == Kind::extract) {
    assign(result, StatisticsLayout::write_extract(builder_, row, word, node.as<Extractor>()));
  } else if (node.is_text()) {
    assign(result, builder_.load_text(row, word, global.longest));
  } else {
    assign(result, builder_.load(row, word));
  }
  builder_.jump(past);
  builder_.place(missing);
  if (can_fail(node, program_)) {
    fail(node);
  } else {
    assign(result, nothing(node));
  }
  builder_.place(past);
  return result;
}

ir::Part Lowerer::change(const Node& node, ir::Row row, uint32_t word, const Part& value) {
  const Global& global = program_.globals[node.slot];
  if (node.kind == Kind::add && node.is_used) return builder_.fetch_add(row, word, number_of(value));
  if (node.kind == Kind::add) {
    builder_.increase(row, word, number_of(value));
  } else if (node.kind == Kind::sample) {
    global.statistics.write_add(builder_, row, word, number_of(value));
    return {};
  } else if (global.type == ValueType::text) {
    const Text whole = builder_.declare_text(global.longest);
    builder_.set(whole, text_of(value));
    builder_.store_text(row, word, whole);
    return whole;
  } else {
    builder_.store(row, word, number_of(value));
  }
  return node.is_used ? copy_of(node, value) : value;
}

}  // namespace sonde::script
