// A JVM that never rests, and checks all that it does: it allocates, throws, takes null pointers and starts threads.
// It answers each word as restless.cc does.
import java.io.RandomAccessFile;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BooleanSupplier;
import java.util.stream.LongStream;

public class Restless {
  static boolean allocate() {
    List<long[]> blocks = new ArrayList<>();
    for (int i = 0; i < 2000; i++) blocks.add(LongStream.range(0, 100).toArray());
    return blocks.stream().mapToLong(block -> LongStream.of(block).sum()).sum() == 2000L * 4950;
  }

  static boolean fail() {
    int caught = 0;
    for (int i = 0; i < 1000; i++) {
      try {
        (i % 10 == 0 ? null : "text").length();
      } catch (NullPointerException expected) {
        caught++;
      }
    }
    return caught == 100;
  }

  static boolean startThread() {
    boolean[] isRight = {false};
    Thread thread = new Thread(() -> isRight[0] = fail());
    thread.start();
    try {
      thread.join();
      Thread.sleep(5);
    } catch (InterruptedException unexpected) {
      return false;
    }
    return isRight[0];
  }

  public static void main(String[] words) throws Exception {
    List<AtomicLong> rounds = new ArrayList<>();
    for (BooleanSupplier chore : List.<BooleanSupplier>of(Restless::allocate, Restless::fail, Restless::startThread)) {
      AtomicLong done = new AtomicLong();
      rounds.add(done);
      new Thread(() -> {
        while (chore.getAsBoolean()) done.incrementAndGet();
        System.out.println("failed: a wrong result");
        System.exit(1);
      }).start();
    }
    RandomAccessFile ask = new RandomAccessFile("ask", "rw");
    RandomAccessFile answer = new RandomAccessFile("answer", "rw");
    System.out.println("ready");
    while (!ask.readLine().equals("exit")) {
      for (AtomicLong done : rounds) {
        for (long before = done.get(); done.get() == before;) Thread.sleep(1);
      }
      answer.writeBytes("done\n");
    }
    System.exit(0);
  }
}
