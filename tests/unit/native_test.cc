// Handlers as machine code: that they do what the interpreter does, and that their transactions are atomic.
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <random>
#include <thread>

#include "../support/machine.h"
#include "../support/random_program.h"
#include "ir/builder.h"
#include "ir/dead_code.h"
#include "ir/native/local_handler.h"
#include "ir/native/process_facts.h"

namespace sonde::ir {
namespace {

class EventRing {
 public:
  std::vector<std::vector<int64_t>> take() {
    std::vector<std::vector<int64_t>> events;
    std::vector<int64_t> event(6000);
    for (ptrdiff_t size = 0; (size = ring.read(event.data(), event.size())) >= 0;)
      events.emplace_back(event.begin(), event.begin() + size);
    return events;
  }

  static constexpr size_t kWords = 1 << 16;
  std::vector<uint64_t> memory = std::vector<uint64_t>(Ring::kHeaderWords + kWords);
  Ring ring{memory.data(), kWords};
};

Machine::Rows rows_in_use(const Table& table, Machine::Rows rows) {
  std::erase_if(rows, [&](const auto& row) {
    return table.kind == Table::Kind::array && std::ranges::count(row.second, 0) == table.words;
  });
  return rows;
}

Machine::Rows rows_of(SharedTables& shared, const Table& table) {
  Machine::Rows rows;
  EXPECT_TRUE(shared.for_each_row(table, [&](SharedTables::Words key, SharedTables::Words words) {
    rows[{key.begin(), key.end()}] = {words.begin(), words.end()};
  }));
  return rows_in_use(table, rows);
}

TEST(MachineCode, RandomHandlersDoWhatTheInterpreterDoes) {
  std::array<char, 256> memory{};
  for (size_t i = 0; i < memory.size(); ++i)
    memory[i] = static_cast<char>(i % 37 == 36 ? 0 : 'a' + i * 7 % 150);
  std::array<char, kNameCapacity> name{};
  ::prctl(PR_GET_NAME, name.data());
  const std::vector<Table> tables = random_program_tables();
  for (uint64_t seed = 1; seed <= 600; ++seed) {
    const Program program = random_program(seed, tables, memory);
    EventRing interpreted;
    EventRing compiled;
    Machine machine{tables, interpreted.ring};
    SharedTables shared{1};
    for (const Table& table : tables) ASSERT_TRUE(shared.add(table));
    ASSERT_TRUE(shared.open());
    Program pruned = program;
    remove_dead_code(pruned, 0);
    const LocalHandler handler = LocalHandler::create(pruned, shared).take();
    std::mt19937_64 random{seed};
    for (int run = 0; run < 8; ++run) {
      std::array<int64_t, kRandomInputs> words{};
      for (int64_t& word : words) word = static_cast<int64_t>(random()) >> random() % 64;
      machine.run(program, words);
      ASSERT_TRUE(handler
                      .run({::getpid(), read_process_facts(::getpid()).value(), name.data(), 0, words},
                           &compiled.ring)
                      .take());
      const std::vector<std::vector<int64_t>> expected = interpreted.take();
      ASSERT_FALSE(expected.empty());
      ASSERT_EQ(compiled.take(), expected) << "seed " << seed << ", run " << run;
    }
    for (const Table& table : tables)
      ASSERT_EQ(rows_of(shared, table), rows_in_use(table, machine.rows(table))) << "seed " << seed;
  }
}

TEST(SharedTables, AFullTableThatEvictsKeepsItsNewestRows) {
  SharedTables shared{1};
  const Table table = shared.add({.kind = Table::Kind::hash, .capacity = 4, .evicts = true}).take();
  ASSERT_TRUE(shared.open());
  for (int64_t key = 1; key <= 10; ++key)
    ASSERT_TRUE(shared.set_row(table, std::array{key}, std::array{-key}));
  EXPECT_EQ(rows_of(shared, table), (Machine::Rows{{{7}, {-7}}, {{8}, {-8}}, {{9}, {-9}}, {{10}, {-10}}}));
}

// Money moves between accounts, which are rows that come and go. The total must never seem to change.
class Bank {
 public:
  static constexpr int64_t kAccounts = 6;
  static constexpr int64_t kTotal = 100;

  Bank() {
    accounts_ = shared.add({.kind = Table::Kind::hash, .capacity = kAccounts}).take();
    EXPECT_TRUE(shared.open());
    shared.set_row(accounts_, std::array{int64_t{0}}, std::array{kTotal});
  }

  // Like a hook, this has one transaction for all its work, which keeps a lane.
  void transfer_for_ever() {
    constexpr uint32_t kRoom = 1 << 10;
    const auto own_id = static_cast<uint32_t>(::getpid());
    std::vector<uint64_t> log(Transaction::log_size(kRoom) / sizeof(uint64_t));
    Transaction cells{shared.cells(), log.data(), kRoom, own_waiting(), own_id};
    cells.keep_lane();
    for (std::mt19937 random{own_id};;) {
      const auto from = static_cast<int64_t>(random() % kAccounts);
      const auto to = static_cast<int64_t>(random() % kAccounts);
      cells.run([&] { transfer(cells, from, to); });
    }
  }

  int64_t total() {
    int64_t sum = 0;
    EXPECT_TRUE(shared.transact([&](Transaction& cells) {
      SharedTable table{shared.layouts()[0], cells};
      sum = 0;
      for (int64_t key = 0; key < kAccounts; ++key) {
        if (const uint32_t row = table.find(&key)) sum += cells.load(table.values_of(row));
      }
      transfer(cells, 0, 1);
    }));
    return sum;
  }

  SharedTables shared{1};

 private:
  void transfer(Transaction& cells, int64_t from, int64_t to) {
    SharedTable table{shared.layouts()[0], cells};
    const uint32_t source = table.find(&from);
    if (source == 0) return;
    const int64_t balance = cells.load(table.values_of(source));
    const int64_t amount = (balance + 1) / 2;
    cells.store(table.values_of(source), balance - amount);
    if (balance == amount) table.erase(&from);
    if (const uint32_t row = table.insert(&to)) cells.fetch_add(table.values_of(row), amount);
  }

  Table accounts_;
};

TEST(Transactions, AProcessThatIsStoppedOrKilledLeavesNothingHalfDoneAndBlocksNobody) {
  Bank bank;
  const auto start = [&] {
    const pid_t child = ::fork();
    if (child == 0) bank.transfer_for_ever();
    return child;
  };
  const auto end = [](pid_t child) {
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
  };
  const pid_t steady = start();
  for (int round = 0; round < 150; ++round) {
    const pid_t child = start();
    for (int stops = 0; stops < 3; ++stops) {
      ::kill(child, SIGCONT);
      std::this_thread::sleep_for(std::chrono::microseconds{200});
      ::kill(child, SIGSTOP);
      ::waitpid(child, nullptr, WUNTRACED);
      EXPECT_EQ(bank.total(), Bank::kTotal);
    }
    end(child);
    bank.shared.clear_abandoned_lanes();
  }
  end(steady);
  for (int calls = 0; calls < 2; ++calls) bank.shared.clear_abandoned_lanes();
  for (uint32_t lane = 1; lane <= Cells::kLanes; ++lane) EXPECT_EQ(bank.shared.cells().lane(lane).status, 0U);
  EXPECT_EQ(bank.total(), Bank::kTotal);
}

}  // namespace
}  // namespace sonde::ir
