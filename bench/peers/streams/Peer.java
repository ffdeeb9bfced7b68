import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.time.Instant;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.FixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** Kafka Streams, exactly once, with the features of scoring.py: ADDRESS TOPIC GROUP MODEL. */
public class Peer implements FixedKeyProcessor<String, byte[], byte[]> {
  public record Transaction(long trans_num, String trans_date_trans_time, double amt, String cc_num,
      String merchant, String category) {}

  // A card is one array of floats, after its last three times as doubles.
  static final int COUNT = 0, SPEND = 5, LARGE = 10, LOGS = 15, SQUARES = 16, PEAK = 17, CLOCK = 18,
      AMOUNTS = 22, SEEN = 25, SLOTS = 26, SIZE = SLOTS + 3 * 20;
  static final double[] SPANS = {3600, 21600, 86400, 604800, 2592000};
  static final int[] BOUNDS = {0, 6, 20};
  static final ObjectReader READER = new ObjectMapper().readerFor(Transaction.class);
  static final OrtEnvironment ONNX = OrtEnvironment.getEnvironment();
  static final Map<String, Integer> CATEGORIES = new HashMap<>();
  static OrtSession session;
  static double threshold;

  final FloatBuffer input = direct(55), output = direct(1);
  final float[] row = new float[55], card = new float[SIZE], kept = new float[5];
  Map<String, OnnxTensor> inputs, outputs;
  FixedKeyProcessorContext<String, byte[]> context;
  KeyValueStore<String, byte[]> store;

  public static void main(String[] arguments) throws Exception {
    var options = new OrtSession.SessionOptions();
    options.setIntraOpNumThreads(1);
    session = ONNX.createSession(arguments[3], options);
    JsonNode metadata = new ObjectMapper().readTree(session.getMetadata().getCustomMetadata().get("fraudband.metadata"));
    metadata.at("/vocabulary/category").forEach(name -> CATEGORIES.put(name.asText(), CATEGORIES.size() + 1));
    threshold = metadata.at("/reference/80").asDouble();

    var builder = new StreamsBuilder();
    var cards = Stores.inMemoryKeyValueStore("cards");
    builder.addStateStore(Stores.keyValueStoreBuilder(cards, Serdes.String(), Serdes.ByteArray()).withCachingEnabled());
    builder.stream(arguments[1], Consumed.with(Serdes.String(), Serdes.ByteArray()))
        .processValues(Peer::new, "cards")
        .to("peer-alerts", Produced.with(Serdes.String(), Serdes.ByteArray()));
    var settings = new Properties();
    settings.putAll(Map.of("bootstrap.servers", arguments[0], "application.id", arguments[2], "state.dir", "state",
        "processing.guarantee", "exactly_once_v2", "commit.interval.ms", "250"));
    new KafkaStreams(builder.build(), settings).start();
  }

  static FloatBuffer direct(int floats) {
    return ByteBuffer.allocateDirect(4 * floats).order(ByteOrder.nativeOrder()).asFloatBuffer();
  }

  @Override
  public void init(FixedKeyProcessorContext<String, byte[]> context) {
    this.context = context;
    store = context.getStateStore("cards");
    try {
      inputs = Map.of("features", OnnxTensor.createTensor(ONNX, input, new long[] {1, 55}));
      outputs = Map.of("logit", OnnxTensor.createTensor(ONNX, output, new long[] {1, 1}));
    } catch (OrtException error) {
      throw new IllegalStateException(error);
    }
  }

  @Override
  public void process(FixedKeyRecord<String, byte[]> record) {
    try {
      byte[] stored = store.get(record.key());
      var state = ByteBuffer.wrap(stored == null ? new byte[24 + 4 * SIZE] : stored.clone());
      state.position(24).asFloatBuffer().get(card);
      advance(READER.readValue(record.value()), state);
      state.asFloatBuffer().put(card);
      store.put(record.key(), state.array());
      input.put(0, row);
      session.run(inputs, outputs).close();
    } catch (IOException | OrtException error) {
      throw new IllegalStateException(error);
    }
    if (output.get(0) > threshold) context.forward(record);
  }

  void advance(Transaction transaction, ByteBuffer times) {
    double time = Instant.parse(transaction.trans_date_trans_time).getEpochSecond(), gap = time - times.getDouble(0);
    float amount = (float) transaction.amt, log = (float) Math.log1p(amount), angle = (float) (time % 86400 * Math.PI / 43200);
    row[0] = amount;
    row[1] = (float) (time % 86400 / 3600);
    row[2] = (float) Math.cos(angle);
    row[3] = (float) Math.sin(angle);
    row[4] = ((long) time / 86400 + 3) % 7;
    for (int span = 0; span < 5; span++) kept[span] = (float) Math.exp(-Math.min(gap / SPANS[span], 50));
    float seen = card[SEEN], month = card[SPEND + 4] / card[COUNT + 4], mean = card[LOGS] / card[COUNT + 4];
    for (int at = 0; at < 3; at++) {
      row[15 + at] = card[LARGE + 1 + at] * kept[1 + at];
      row[18 + at] = (amount + 1) / (card[SPEND + 2 + at] / card[COUNT + 2 + at] + 1);
      row[25 + at] = at < seen ? card[AMOUNTS + at] : Float.NaN;
    }
    row[21] = card[SPEND + 2] / card[COUNT + 2];
    row[22] = month;
    row[23] = (log - mean) / (float) Math.sqrt((Math.max(card[SQUARES] - card[LOGS] * mean, 0) + 1) / (card[COUNT + 4] + 1));
    row[24] = card[PEAK] * kept[2];
    row[28] = (float) (gap / 3600);
    row[29] = seen > 2 ? (float) ((time - times.getDouble(16)) / 3600) : Float.NaN;
    float large = amount > 3 * month ? 1 : 0;
    for (int axis = 0; axis < 2; axis++) {
      row[30 + axis] = card[CLOCK + axis] / card[COUNT + 2];
      row[32 + axis] = card[CLOCK + 2 + axis] * kept[2];
      card[CLOCK + axis] = card[CLOCK + axis] * kept[2] + row[2 + axis];
      card[CLOCK + 2 + axis] = row[32 + axis] + row[2 + axis] * large;
    }
    for (int span = 0; span < 5; span++) {
      card[COUNT + span] = (row[5 + span] = card[COUNT + span] * kept[span]) + 1;
      card[SPEND + span] = (row[10 + span] = card[SPEND + span] * kept[span]) + amount;
      card[LARGE + span] = card[LARGE + span] * kept[span] + large;
    }
    card[LOGS] = card[LOGS] * kept[4] + log;
    card[SQUARES] = card[SQUARES] * kept[4] + log * log;
    card[PEAK] = Math.max(row[24], amount);
    card[SEEN] = seen + 1;
    System.arraycopy(card, AMOUNTS, card, AMOUNTS + 1, 2);
    card[AMOUNTS] = amount;
    times.putDouble(16, times.getDouble(8)).putDouble(8, times.getDouble(0)).putDouble(0, time);
    if (seen == 0) Arrays.fill(row, 18, 34, Float.NaN);
    visit(0, transaction.merchant, log);
    visit(1, transaction.category, log);
    row[42] = row[43] = row[50] = row[51] = 120;
    row[54] = CATEGORIES.getOrDefault(transaction.category, 0);
  }

  void visit(int column, String key, float log) {
    float tag = (key.hashCode() & 0x7FFFFF) + 1;
    int found = -1, weakest = SLOTS + 3 * BOUNDS[column];
    for (int at = weakest; at < SLOTS + 3 * BOUNDS[column + 1]; at += 3) {
      card[at + 1] *= kept[4];
      if (card[at] == tag) found = at;
      if (card[at + 1] < card[weakest + 1]) weakest = at;
    }
    row[34 + 2 * column] = found < 0 ? 0 : card[found + 1];
    row[35 + 2 * column] = found < 0 ? Float.NaN : (float) Math.exp(log - card[found + 2]);
    if (found < 0) Arrays.fill(card, found = weakest, weakest + 3, 0);
    card[found] = tag;
    card[found + 2] += (log - card[found + 2]) / ++card[found + 1];
  }
}
