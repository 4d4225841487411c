"""Small templates, each about a few rules of the language. See make_template_answers.py."""

SNIPPETS = [
    # White space
    "a\n  {% if true %}\n  b\n  {% endif %}\nc\n\n",
    "a \n {%- if true -%} \n b \n {{- ' c ' -}} \n {% endif %} d",
    "  {%+ if true +%}\na{% endif %}\n\n  {{ 'b' }}\n  {# c #}\nd {#- e -#} f",
    " \t{% if true %} {% endif %}x  {% if true %}\r\ny\r\n{% endif %}",
    "{ a } {{ '}}' }} {{ {'a': {'b': 1}} }} %} #} {",
    # Literals and printing
    r"""{{ 'a\n\t\\\'\"\x41\u00e9\U0001F642\d' "joined" }}""",
    """{{ [1, 2.0, 0.00001, none, True, 'it\\'s', "a\\n", {'k': []}] }}{{ missing }}{{ none }}""",
    "{{ {'b': 1, 'a': [], 'b': {'c': '\\x01é'}} | tojson(indent=2) }} {{ [[], 'a'] | tojson }}",
    # Operators
    "{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 % -3 }} {{ 7 / 2 }} {{ 1.5 - 1 }} {{ --1 }}",
    "{{ 1 ~ 2 * 2 ~ none }} {{ 'ab' * 2 }} {{ [1] + [2] }} {{ 'a' + ' b ' | trim }}",
    "{{ 1 < 2 }} {{ 2 <= 2 }} {{ 'b' > 'a' }} {{ 1 >= 1.5 }} {{ 1 == 1.0 }} {{ 1 == true }}",
    "{{ none == missing }} {{ {'a': 1, 'b': 2} == {'b': 2, 'a': 1} }} {{ [1] != [1, 2] }}",
    "{{ '' or 'b' }} {{ 'a' and 0 }} {{ not 1 == 2 }} {{ false and missing.x }} {{ not [] }}",
    "{{ 'b' in 'abc' }} {{ 2 not in (1, 2) }} {{ 'a' in {'a': 1} }} {{ 1 in missing }}",
    "{{ 'a' if 0 else 'b' if 1 else 'c' }}{{ 'd' if 0 }}",
    "{{ 'añb'[1] }} {{ 'añb'[::-1] }} {{ 'añb'[-9:9] }} {{ 'añb'[5] }} {{ [[1, 2]].0.1 }}",
    "{% set l = range(6) | list %}{{ l[1:-1] }}{{ l[4:1:-2] }}{{ l[:0] }}{{ l[-2:] }}{{ l[::9] }}",
    # Statements
    "{% set a = 1 %}{% for i in range(1, 8, 3) %}{% set a = a + i %}{{ a }} {% endfor %}{{ a }}",
    "{% for c in 'aßc' if c != 'a' %}{{ [c, loop.index, loop.revindex, loop.length] }}{% endfor %}",
    "{% for i in [1, 2] %}{{ loop.previtem }}<{{ loop.nextitem }}>{{ loop.revindex0 }}{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for k in {'c': 1} %}{{ k }}{% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 4 %}{% break %}{% endif %}"
    "{% for j in [1] %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for (k, v) in {'b': 1, 'a': 2}.items() if v < 3 %}{{ k }}{{ v }}{% endfor %}",
    "{% set text %} a{{ 1 }} {% endset %}{{ text | trim }}{% generation %}b{% endgeneration %}",
    "{% macro down(n, mark='!') %}{{ n }}{{ down(n - 1, mark=mark) if n else mark }}{% endmacro %}"
    "{{ down(3) }} {{ down(1, '?') }}",
    # Filters, tests and methods
    "{{ [1, 2] | first }}{{ 'ab' | last }}{{ 'é' | count }}{{ [1, 2] | reverse | join('-') }}",
    "{{ 'Éa' | lower }}{{ 'éa' | upper }}{{ 'aaa' | replace('a', 'bb', 2) }}{{ 1 | safe }}",
    "{{ missing | default('a') }}{{ '' | default('b') }}{{ '' | d('c', true) }}{{ x | length }}",
    "{{ [0, 1, 2] | select | list }}{{ ['a', 'b'] | reject('in', ['a']) | map('upper') | join }}",
    "{{ [{'a': {'b': 1}}, {'a': {}}] | selectattr('a.b') | map(attribute='a.b') | list }}",
    "{% for v in [missing, none, true, 1, 1.0, 'a', [], {}] %}"
    "{{ [v is undefined, v is none, v is boolean, v is true, v is false, v is number, v is integer,"
    " v is float, v is string, v is mapping, v is iterable, v is sequence] }}{% endfor %}",
    "{{ 2 is even }} {{ 'a' is equalto 'a' }} {{ 1 is ne(1) }} {{ 1 is not in [2] }}",
    "{{ ' a  b\\n'.split() }}{{ 'a,,,'.split(',', 2) }}{{ 'éaé'.strip('é') }}{{ '-'.join('ab') }}",
    "{{ 'ab'.startswith(('x', 'a')) }} {{ {'a': 1}.get('b') }} {{ {'a': 1}.get('b', 2) }}",
    "{{ {'a': 1}.keys() | list }} {{ {'a': 1}.values() | list }} {{ none.a }} {{ 'a'.b }}",
    # Chained comparisons, and the other operators
    "{{ 1 < 2 < 3 }} {{ 1 < 3 < 2 }} {{ 2 == 2 == 2 }} {{ 2 < 1 < missing.x }} {{ 1 in [1] != 0 }}",
    "{{ [1, 'a'] < [1, 'b'] }} {{ (1, 2) == [1, 2] }} {{ 9007199254740993 == 9007199254740992.0 }}",
    "{{ 2 ** 10 }} {{ 2 ** -1 }} {{ -7.5 // 2 }} {{ -7.5 % 2 }} {{ -0.0 }}"
    " {{ 2 * 'a' }}{{ [1] * 2 }}",
    r"{{ 1_000 }} {{ 1e3 }} {{ 2.5E-7 }} {{ '\101\0' }} {{ 1, 2 }} {{ (1,) }} {{ () }} {{ [zz] }}",
    r"{{ ['\u00a0\u200b\x7f\x85é🙂'] }} {{ {1: 'a', 1.0: 'b', none: 2, (1, 2): 3} }}",
    # An attribute comes before an item, and the sandbox hides those that change a value
    "{% set s = {'items': 1, 'pop': 2, 'type': 3} %}{{ s.items is callable }} {{ s['items'] }}"
    " {{ s.pop }}/{{ s['pop'] }} {{ s['keys'] is defined }} {{ s.items.type }}"
    " {{ s['get']('type') }}",
    "{{ 'a'.title is defined }} {{ [].count is defined }} {{ [].append is defined }}"
    " {{ 'a'.text }}",
    "{{ {'a': 1}.items() }} {{ {'a': 1}.keys()[0] }} {{ {'a': 1} | items | list }}",
    # Markup escapes what is added to it
    """{{ '<' + '"' | safe + "'&" }} {{ '<' ~ '"' | safe }}"""
    """ {{ ('<a' | safe | upper)[1:] + '>' }}""",
    "{{ '<' | e }} {{ ['<' | safe] }} {{ ('a' | safe).join(['<', '>']) }} {{ '<' | safe | e }}",
    # Generators
    "{% set g = [1, 2] | select %}{{ g | list }}{{ g | list }}{{ 'true' if [] | select }}",
    "{{ none | selectattr('a') | list }} {{ [] | map('upper') is sequence }}"
    " {{ 2 in [2] | select }}",
    # Loops
    "{% set n = namespace(found=false) %}{% for i in [1, 2, 3] if not n.found %}{{ i }}"
    "{% set n.found = i == 2 %}{% endfor %}",
    "{% set n = namespace(found=false) %}{% for i in [1, 2, 3] if not n.found %}{{ loop.last }}"
    "{% set n.found = true %}{% endfor %}",
    "{% for i in [1] %}{% break %}{% else %}else{% endfor %}",
    "{% for i in 1, 1, 2 %}{{ loop.cycle('a', 'b') }}{{ loop.changed(i) }}{% endfor %}",
    "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else (x, loop.depth) }}"
    "{% endfor %}",
    "{% for a, (b, c) in [[1, 'xy']] %}{{ c }}{{ b }}{{ a }}{% endfor %}",
    # Scopes and macros
    "{% for i in [1] %}[{{ bos_token }}]{% endfor %}{% set bos_token = 'b' %}{{ bos_token }}",
    "{% for i in [1] %}[{{ bos_token }}]{% endfor %}{% if 1 %}{% set bos_token = 'b' %}{% endif %}",
    "{% macro f(a=1, b=a) %}{{ [a, b] }}{% endmacro %}{{ f(missing) }}{{ f() }}{{ f(b=2) }}",
    "{% macro f(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1, *[2], c=3, **{'b': 4}) }}",
    "{% macro f(a) %}{% macro g() %}{{ a }}{% endmacro %}{{ g() }}{% endmacro %}{{ f(1) }}",
    "{% macro f() %}<{{ caller(2) }}>{% endmacro %}{% call(n) f() %}{{ n }}{% endcall %}",
    "{% with a = 1, b = a %}{{ a }}{{ b }}{% endwith %}{{ a }}",
    "{% filter trim | upper %} a {% endfilter %}{% set b | length %}abc{% endset %}{{ b }}",
    "a {% raw %}\n{{ b }}\n  {% endraw %}\nc {%- raw -%} d {%- endraw %}{% if 1: %}e{% endif %}",
    "{% set n = namespace({'a': 1}, b=2) %}{% set n.a, c = n.b, 3 %}{{ n.a }}{{ c }}{{ n == n }}",
    "{{ dict([['a', 1]], b=2) }}{% set j = joiner('-') %}{{ j() }}a{{ j() }}"
    "{{ cycler is defined }}",
    "{% if false %}{{ 1 | no_such_filter }}{% endif %}{{ strftime_now('%z%%') }}",
    # Sorting
    "{% set d = {'b': 1, 'C': 0, 'a': 1} %}{{ d | dictsort }}{{ d | dictsort(true) }}"
    "{{ d | dictsort(by='value', reverse=true) }}",
    "{{ ['b', 'a', 'A'] | sort }}{{ ['b', 'a', 'A'] | sort(true) }}{{ 'bAa' | sort(false, true) }}",
    "{{ [[2, 'a'], [1, 'b'], [0, 'a']] | sort(attribute='1,0') }}"
    " {{ [{}, {}] | sort(attribute=0) }}",
    "{{ ['a', 'A', 1, true] | unique | list }} {{ 'aAa' | unique(case_sensitive=true) | list }}",
    "{{ [2, 1.5] | min }} {{ ['a', 'B'] | max }} {{ [] | min }}"
    " {{ [[1], [2]] | max(attribute=0) }}",
    "{{ [1, 2.5] | sum }} {{ [{'a': 1}, {}] | map(attribute='a', default=2) | sum(start=1) }}",
    "{{ ['ab'] | map('replace', 'a', 'c') | list }} {{ [{'a': 1}] | join(',', attribute='a') }}",
    # Numbers
    "{{ [' +1_2 ', '4.7', '1e2', 'x', 'nan', none, -2.9, true] | map('int') | list }}"
    "{{ '' | int(7) }}",
    "{{ ['1', ' -.5 ', 'x', 'inf', 2, []] | map('float') | list }} {{ -2 | abs }} {{ -0.5 | abs }}",
    "{{ 2.5 | round }} {{ 2.675 | round(2) }} {{ 3 | round }} {{ 2.11 | round(1, 'ceil') }}",
    # Text
    "{{ 'éA ß' | capitalize }} {{ 'ßa' | capitalize }} {{ 'ﬁß' | upper }} {{ 'ΑΣ ΣİΣa' | lower }}",
    """{{ "it's a-b_c" | title }} {{ "it's a-b_c".title() }} {{ 'ab' | replace('', '.') }}""",
    r"{{ 'a\n\nb\r\nc\n' | indent(2) }}|{{ 'a\n\nb' | indent('>', true, true) }}",
    "{{ '%s|%5s|%-4d|%03d|%+.1f|%x|%r|%%' | format([1], 'é', 2.9, -4, 0.25, 255, 'a') }}",
    "{{ '%(a)s' | format(a=1) }} {{ '%s' % none }} {{ '%s%.1s' % (1, 'ab') }}",
    "{{ '{} {{}} {!r:>5} {n:03d} {n:.1f} {n:*^4}'.format(none, 'é', n=7) }}"
    "{{ '{1}{0}'.format(1, 2) }}",
    "{{ ' a b c '.split(none, 1) }}{{ 'a,b,c'.rsplit(',', 1) }}{{ 'a\\nb\\n'.splitlines() }}",
    "{{ 'a=b='.partition('=') }}{{ 'a'.rpartition('=') }}{{ 'ab'.removeprefix('a') }}",
    "{{ 'éaba'.find('a') }}{{ 'éaba'.rfind('a') }}{{ 'ab'.find('a', 1) }}{{ 'aaa'.count('aa') }}",
    "{{ [1, 2].index(2) }}{{ [1, 1].count(1) }}{{ ' '.isspace() }}{{ 'a1' is lower }}",
    "{{ {'b': 'é🙂\\x7f', 'a': (1,)} | tojson(true, sort_keys=true, separators=(',', ':')) }}",
    "{{ {1: [none], none: 'nan' | float} | tojson(indent='\\t') }}{{ [1, 2] | tojson(indent=0) }}",
    "{{ false is sameas false }} {{ 0 is sameas false }} {{ missing is sameas none }}",
    "{{ 6 is divisibleby 3 }} {{ 2.0 is even }} {{ [1, 2, 3] | select('>=', 2) | list }}",
    # Errors
    "{% for i in [] %}{{ 1 | no_such_filter }}{% endfor %}",
    "{% for i in [] %}{{ 1 is no_such_test }}{% endfor %}",
    "{% macro f(a) %}{% endmacro %}{{ f(b=1) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, a=1) }}",
    "{% for i in [] %}{% set loop = 1 %}{% endfor %}",
    "{{ [1] | select | length }}",
    "{{ [1] | select | last }}",
    "{{ [1] | map('string') | tojson }}",
    "{{ {'a': 1}.keys() | tojson }}",
    "{{ missing | tojson }}",
    "{{ missing | int }}",
    "{{ [].append(1) }}",
    "{{ {'items': {}}.items.items() }}",
    "{{ [1] + (2,) }}",
    "{{ [1, 'a'] | sort }}",
    "{{ [] in {} }}",
    "{{ 'a'[missing:] }}",
    "{{ 'a'.startswith(['a']) }}",
    "{{ '%s' | format(1, 2) }}",
    "{{ 1 is defined(2) }}",
    "{{ namespace(_a=1).b }}",
    "{{ range(100001) | length }}",
    "{{ missing.a }}",
    "{{ 'a' + missing }}",
    "{{ 'a' + 1 }}",
    "{{ 1 // 0 }}",
    "{% for i in none %}{% endfor %}",
    "{% set a, b = [1] %}",
    "{% set messages.a = 1 %}",
]
