"""The small templates that templates.py renders, one for each line below. "⏎" stands for a newline."""

SYNTAX = r"""
a⏎  {% if true %}⏎  b⏎  {% endif %}⏎c⏎
a⏎⏎
  {%+ if true +%}⏎b {% endif %} c {{ 1 }}⏎  {{ 2 }}⏎
a ⏎ {%- if true -%} ⏎ b ⏎ {{- 1 -}} ⏎ c{% endif %}{{+ 2 }}
{% if true %}⏎  {% if true %}  {% if true %}x{% endif %}{% endif %}{% endif %}
a⏎  {# note {{ 1 }} #}⏎b {#- x -#} c {#+ y +#}⏎d{#-#} e{##}
a⏎  {% raw %}⏎{{ x }}{% if %}⏎  {% endraw %}⏎b {%- raw -%} c {%- endraw -%} d
{ a } }} %} #} {{ '}}' }} {{ {'a': {'b': 1}} }}{
{{ 'a\n\t\\\'\"\x41\u00e9\U0001F600\101\0\q' "b" 'c\⏎d⏎' }}
{{ 1_000 }} {{ 0x1F }} {{ 1.5e3 }} {{ 2E-2 }} {{ [[1, 2]].0.1 }} {{ 1, 2 }} {{ (1,) }} {{ () }} {{ [1,] }}
{% generation %}x{% endgeneration %}
{% generation %}{% set a = 1 %}{% endgeneration %}[{{ a }}]
{% for n in range(4) %}{% if n == 0: %}a{% elif n == 1 %}b{% elif n == 2 %}c{% else %}d{% endif %}{% endfor %}
{% filter upper | replace('B', '-') %}a{{ 'b' }}c{% endfilter %}
"""

LOOPS_AND_SCOPES = r"""
{% for x in 'aé😀' %}{{ x, loop.index, loop.index0, loop.revindex, loop.revindex0, loop.length }}{% endfor %}
{% for x in [1, 2] %}{{ loop.first, loop.last, loop.previtem, loop.nextitem, loop.depth }}{% endfor %}
{% for x in range(7) if x is odd %}{{ x }}/{{ loop.length }}{{ loop.cycle('a', 'b') }}{% endfor %}
{% set s = namespace(n=0) %}{% for x in range(9) if s.n < 3 %}{% set s.n = s.n + 1 %}{{ x }}{% endfor %}
{% for x in [] %}a{% else %}b{% endfor %}{% for x in [1] %}c{% else %}d{% endfor %}
{% for x in [1] %}a{% break %}{% else %}b{% endfor %}
{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x == 4 %}{% break %}{% endif %}{{ x }}{% endfor %}
{% for a in [1, 2] %}{% for b in [3, 4] %}{{ b }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}
{% for a, (b, c) in [(1, 'xy'), [2, [3, 4]]] %}{{ a }}{{ b }}{{ c }}{% endfor %}
{% for a, b in [[1]] %}{% endfor %}
{% for k in {'b': 1, 'a': 2, 'b': 3} %}{{ k }}{% endfor %}{% for k in nothing %}x{% endfor %}
{% for k in none %}{% endfor %}
{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}[{{ i }}]
{% if true %}{% set x, y = 1, 2 %}{% endif %}{{ x }}{{ y }}
{% set x %}a{% set y = 1 %}{{ y }}{% endset %}{% set z | trim | upper %} b {% endset %}{{ x, y, z }}
{% set a = namespace({'x': 1}, y=2) %}{% set b = a %}{% set b.z = 3 %}{% set a.w = a %}{{ b.w.x, a.y, a['z'] }}
{% set a = {} %}{% set a.x = 1 %}
{% set a = 'x' ~ 1 %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ a, b, c, b + b }}
{% set a = [1] %}{% set b = a + [2] %}{% set c = a + [a] %}{{ a, b, c, b + b, b[::-1] + [3] }}
{% set d = {'a': 1} %}{{ (d.items() | first) + (2,), d }}
{% macro m(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(1, c=3) }}{{ m(b=2) | length }}
{% macro m() %}{{ x }}{{ i }}{{ n() }}{% endmacro %}{% macro n() %}n{% endmacro %}{% set x = 1 %}{{ m() }}
{% macro m() %}[{{ i }}]{% set x = 2 %}{% endmacro %}{% for i in [1] %}{{ m() }}{{ x }}{% endfor %}
{% for i in [1, 2] %}{% macro m() %}{{ i }}{% endmacro %}{{ m() }}{% endfor %}
{% macro down(n) %}{{ n }}{% if n %}{{ down(n - 1) }}{% endif %}{% endmacro %}{{ down(60) }}
{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}
{% macro m(a) %}{% endmacro %}{{ m(b=2) }}
"""

# Each of these is wrapped in {{ }}.
EXPRESSIONS = r"""
none, true, False, 1.0, -0.0, 0.1 + 0.2, 1e15, 1e16, 1e-4, 1.5e-5, {'a': [none], 2: ('b',)}, [nothing]
["it's", 'say "x"', 'both \' "', '\n\\\x01\x7f\xa0é\u200b😀\U000e0001']
7 // 2, -7 // 2, 7 // -2, 7 % -2, -7 % 2, 7 // -1, 7 % -1, 7 / 2, 4 / 2, 7.5 // 2, -7.5 % 2, true + 1
2 ** 62, 2 ** -1, 2 ** 3 ** 2, 1 + 2 * 3, 10 - 3 - 2, 2 * 3 ~ 4, -3 | abs, +true, - - 1.5
1 / 0
1 // 0
1.5 % 0
'a' + 1
1 + 2 ~ 3
'ab' * 2, 2 * [1], 'a' * -1, (1,) * 2, '' * 9000000000000000000, 'a' ~ none ~ nothing ~ [1]
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'é' > 'z', [1, 2] <= [1, 3], [1] < [1, 0], 2 >= 2, [1] != (1,)
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, {'a': 1} == {'a': 2}, nothing == other, nothing == none
'a' < 1
'b' in 'abc', '' in '', 1 not in [1], 'a' in {'a': 0}, 1 in nothing, not 'a' in 'b', not not 2
1 in 'a'
'a' in none
0 or 'x', 1 and [], '' and 1 / 0, 1 or 1 / 0, 1 if 0 else 2 if 0 else 3, 1 if 0
nothing | length, nothing | list, nothing | string, none.x, {}.x, [][0], 'a'[1], [1]['x'], nothing | default(1)
nothing.x
nothing[0]
nothing + 'a'
nothing()
tools[1:]
{'items': 1}['items'], {'items': 1}.items is callable, {}['items'] is defined, {'pop': 1}.pop is defined
[1].append(2)
{}.update({'a': 1})
[1, 2, 3][-1], [1, 2, 3][-4], 'aé😀'[1], 'aé😀'[-1], 'aé😀'[-4], 'ab'['upper']()
[1, 2, 3][::-1], [1, 2, 3, 4, 5][1:][::2][::-1], (1, 2, 3)[-2:], [1, 2][5:], [1, 2][:-9:-1], [][::-1]
'aé😀bc'[::-1], 'aé😀bc'[1:-1], 'aé😀bc'[1::2], 'aé😀bc'[-2::-2], 'ab'[-9:9], 'ab'[2:1], ''[::-1]
[1, 2][::9223372036854775807], 'ab'[::-9223372036854775807 - 1], 'ab'[-9223372036854775807 - 1:]
[1][::0]
range(3) | list, range(5, 0, -2) | list, range(2, 2) | list, range(10)[2::3] | list, range(100000) | sum
range(100001)
dict(a=1), dict([('a', 1)], b=2), strftime_now('%% x'), strftime_now('%Y') | length, strftime_now('')
raise_exception('no')
' \u3000a b\x1c\n'.strip(), 'éaé'.lstrip('é'), 'xaxy'.rstrip('yx'), 'ãa'.strip('é£'), ' a '.strip('')
' a  b\nc '.split(), ' a b c '.split(none, 1), ' a b c '.rsplit(none, 1), ''.split(), ''.split(',')
'a,b,,c'.split(','), 'a,b,c'.split(',', maxsplit=1), 'a,b,c'.rsplit(',', 1), 'aaa'.rsplit('aa')
'a'.split('')
'a\r\nb\rc\n\nd\u2028'.splitlines(), 'a\r\nb'.splitlines(true), 'a=b=c'.partition('='), 'a'.rpartition('=')
'abc'.startswith(('x', 'a')), 'abc'.endswith('b', 0, 2), 'abc'.removeprefix('a'), 'abc'.removesuffix('x')
'éabab'.find('b'), 'éabab'.find('b', 3), 'éabab'.rfind('a'), 'a'.find('x'), 'aaa'.count('aa'), 'é'.count('')
('ab' * 50 + 'c').find('ab' * 20 + 'c'), ('c' + 'ab' * 50).rindex('c' + 'ab' * 20), 'ab' * 20 in 'a' * 99
'a'.index('x')
'aaa'.replace('a', 'bb', 2), 'aé'.replace('', '-'), ''.replace('', '-'), 'aa'.replace('a', '', 0)
'straße ﬁn é ǆ'.upper(), 'ΟΔΟΣ ΣΑ İ'.lower(), 'ßA ÉB'.capitalize(), "it's a-b c_d ǆ".title(), "it's a-b" | title
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' '.isspace(), 'a1'.islower(), '1'.isupper()
', '.join(['a', 'b']), '-'.join('ab'), '{} {} {{{x}}}'.format(1, 'a', x=[2]), '{1}{0}'.format('a', 'b')
', '.join([1])
'%s %r %d%%' % ('a', 'b', 3), '%s' % [1], '%s-%s' | format(1, 2)
'%s %s' % 1
{'a': 1}.get('a'), {}.get('a'), {}.get('a', 2), {'a': 1}.keys() | list, {'a': 1}.copy().values() | list
[1, 2, 1].count(1), [1, 2].index(2), {'a': 1}.items() | list, {'a': 1} | items | list, nothing | items | list
{'a': [1, 2.0, none, true], 'é': '<"\\\n\b\f\x01\x7f😀', 1: {}, none: ()} | tojson
{'b': [1, {'c': []}], 'a': 'é😀\x7f'} | tojson(indent=2, ensure_ascii=true, sort_keys=true)
[1, {'a': 2}] | tojson(separators=(',', ':')), [1] | tojson(indent='\t'), [1] | tojson(indent=0)
nothing | tojson
[1] | map('string') | tojson
'' | default('x'), '' | d('x', true), none | default('x'), nothing | default, 0 | default(boolean=true)
' 12 ' | int, '1.9' | int, 'x' | int(7), 'ff' | int(base=16), -2.7 | int, none | int, '' | int, true | int
'1e2' | float, 'x' | float, 2 | float, '1.5.2' | float(3), -1.5 | abs
2.5 | round, 2.675 | round(2), 3 | round, 2.11 | round(1, 'ceil'), 2.19 | round(1, 'floor')
'a\n\nb\n' | indent, 'a\r\n\nb' | indent(2, true, true), 'a\nb' | indent('> '), '' | indent(first=true)
('<a>' + '"&\'' | safe + '<') ~ ('<' | e | e) ~ ('<' | safe | trim + '>')
none | trim, 'xax' | trim('x'), 12 | replace(1, 3), 'aB' | capitalize, 'aB' | lower, [1] | string
'aé' | length, {'a': 1} | count, 'aé' | list, 'aé' | first, 'aé' | last, [] | first, {'a': 1} | first
none | length
[1] | select | length
[1, 'a', none] | join(', '), [{'a': 1}, {'a': 2}] | join(attribute='a'), 'aé' | reverse, [1, 2] | reverse | list
[{'a': {'b': [1]}}, {'a': {}}] | map(attribute='a.b', default=0) | list, [[1]] | map(attribute='0') | list
[' a'] | map('trim') | map('replace', 'a', 'b') | list, none | map('trim') | list, 'y' if [] | select else 'n'
[0, 1, 2, 3] | select | list, [1, 2, 3] | reject('>', 1) | list, [1, 2] | select('in', [2]) | list
[{'a': 1}, {}] | selectattr('a') | list, [{'a': 1}, {}] | rejectattr('a', 'defined') | list
['b', 'A', 'a', 'C'] | sort, ['b', 'A', 'a'] | sort(true), ['b', 'C'] | sort(case_sensitive=true)
[{'n': 2}, {'n': 1}] | sort(attribute='n'), {'b': 1, 'A': 2} | dictsort, {'a': 2, 'b': 1} | dictsort(by='value')
[1, 'a'] | sort
['a', 'B', 'A'] | unique | list, ['a', 'B'] | max, [2, 1.5] | min, [] | max, [[1], [2]] | sum(start=[])
1 is eq 1, 1 is ne(1), 1 is lt 2, 1 is le 0, 1 is gt 0, 1 is ge 2, 6 is divisibleby 3, -3 is odd, 2 is not even
1 is sameas true, none is sameas none, 'a' is in 'abc', 'a' is lower, 'a' is upper, 1 is true, 0 is false
'a' | trim(1, 2)
'a' | replace('a')
'a' | trim(nope=1)
"""

KINDS = "[nothing, none, true, 1, 1.5, 'a', [], (), {}, [] | select, namespace(), range]"
KIND_TESTS = "defined undefined none boolean integer float number string mapping iterable sequence callable"

TOOLS = """
{%- macro signature(schema) -%}
  {%- if schema.type == 'array' -%}
    list[{{ signature(schema['items']) }}]
  {%- elif schema.properties is defined -%}
    ({% for name, field in schema.properties | items -%}
      {{ name }}{{ '?' if name not in schema.get('required', []) }}: {{ signature(field) }}
      {{- ', ' if not loop.last }}
    {%- endfor %})
  {%- else -%}
    {{ {'string': 'str', 'integer': 'int'}[schema.type] }}
  {%- endif -%}
{%- endmacro -%}
{%- set tool = {'name': 'plot', 'parameters': {'type': 'object', 'required': ['title'], 'properties': {
    'title': {'type': 'string'}, 'rows': {'type': 'array', 'items': {'type': 'integer'}}}}} -%}
{{ tool.name ~ signature(tool.parameters) }}
{{ tool | tojson(indent=4) }}
"""


def snippets() -> list[str]:
    lines = (SYNTAX + LOOPS_AND_SCOPES).split("\n")
    lines += ["{{ " + expression + " }}" for expression in EXPRESSIONS.split("\n") if expression]
    lines += [f"{{% for x in {KINDS} %}}{{{{ x is {test} }}}} {{% endfor %}}" for test in KIND_TESTS.split()]
    return [line.replace("⏎", "\n") for line in lines if line] + [TOOLS]
