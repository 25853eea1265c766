import altair as alt

import cputune as ct

result = ct.sweep(ct.fc(4, 256, 256), packed=[False, True], fused=[False, True], budget=15)
result.save("laptop.jsonl")
result.save("server.jsonl")
my_altair_chart = alt.Chart(alt.Data(values=[{"x": 1}])).mark_point().encode(x="x:Q")
