"""Lists of words and names that no installed package has."""

_COMMON = """
    absent access account action active address admin agent allowed always amount anonymous answer any
    approved argument arguments assistant author available basic bearer because before between blank bool
    boolean business bytes cancelled change changed client closed company complete completed configured
    confirm confirmed contact content context correct country create created current custom customer
    default delete deleted denied description details dict disabled double email empty enabled english error
    example expired external failed failure false family female field finished float forgotten format function
    general hidden inactive include incorrect information input int integer internal invalid items length list
    location masked medical medium member message messages method missing mobile model monthly needed nil
    no none normal not nothing null number object office ok omit omitted online optional options order other
    output parameters password pending people person personal please premium present primary private product
    production profile properties provided public question reason redacted rejected removed request required
    reset response result return search secret server service should standard status str string success
    successful summary support system thanks the title token true unavailable undefined unknown unset
    unspecified update updated user username valid value values verified version without wrong yes
"""
COMMON_WORDS = frozenset(_COMMON.split())
"""They stand where a value would, or every trace is made of them."""

_EVERYDAY = """
    a an as at be by do go he i in is it me my no of on or so to up us we all and any are but can day did far few for
    get had has her him his how let low man may new not now off old one our out own per put run say see set she the too
    top try two use via was way who why win yes you april august june march summer winter spring sunday monday friday
    art back bank bar base bell best bill black block blue bond book bridge brown bush call car card case cash chance
    chase church city close code cook cross dawn day drew duty early east english faith fast field fine ford forest
    free french gold good grace grant gray green hall hand happy hill home hope house hunt job joy just key king lane
    large last law lead light link list little lock long love major mark max mile miles min more north page park pay
    place plan post power price read real rich ring rock rose sale sales sharp short sign small south star state still
    stone street strong sun test time true wall ward water week well west white will wise wood work young
"""
EVERYDAY_WORDS = frozenset(_EVERYDAY.split())
"""So common that a capital at the start of a sentence or in a label does not make them a name."""

_MODERN = """
    admin airline airlines airways analytics api app apps async auth backend backlog backup benchmark biometric blog
    bluetooth bot breakpoint broadband bugfix builtin callback changelog chatbot checkbox checklist checkout checkpoint
    codebase codec codegen config cookbook cron cyber dashboard database dataframe dataset datetime debug debugger demo
    deploy deprecated desktop dev devops dict docs docstring download dropdown ebook email embeddings emoji endpoint
    enum ethernet failover fallback filename filesystem firewall firmware frontend fullstack gmail hashmap headset
    healthcare helpdesk homepage hostname hotfix http inbox info init inline internet iterator keyword laptop lifecycle
    linter lite localhost login logout lookup malware markdown metadata microservice middleware mini multi multimodal
    namespace nano newsletter offline onboarding online optimizer param params parser playlist plugin plus podcast pro
    proxy quickstart readme realtime refactor regex repo roadmap rollback rollout router runbook runtime sandbox
    scheduler schema screenshot serializer serverless setup signup smartphone smartwatch software spam spreadsheet
    startup stderr stdin stdout studio subnet sync telemetry timeline timeout timestamp timezone tokenizer toolbox
    toolkit traceback tuple turbo ultra unicode upload uptime username util utils validator walkthrough webapp webhook
    webinar website whitespace wifi wiki workflow workload workspace
    alpha beta gamma delta lambda sigma omega data media meta extra area agenda formula quota camera audio video
    radio photo logo memo promo macro micro zero euro cargo combo menu taxi pizza pasta sofa yoga visa
    bistro bistrot boutique cafe café ramen sushi goodbye hello hey hi okay gonna gotta kinda sorta wanna
    january february july september october november december tuesday wednesday thursday saturday
    tue wed thu fri sat feb apr aug sep sept oct nov dec europe asia africa america pacific atlantic unix
    ihre ihren ihrer unsere unser neue vielen guten geehrte geehrter estimado estimada cliente muchas buenos buenas
    votre notre cher chère gentile vostro prezado prezada beste geachte

    actix adobe airbnb airbyte airflow airtable akamai alertmanager algolia alibaba alpine amazon amex anaconda
    android angular ansible anthropic apache argo argocd arduino asana atlassian autogen azure babel bazel bedrock
    bigquery bitbucket bitnami bootstrap buildkite calico celery centos ceph chatgpt chroma chrome chromium cilium
    cisco clang clickhouse clojure cloudflare cloudfront cloudwatch cmake codecov codex cognito cohere colab conda
    confluence consul containerd copilot cortana couchbase crowdstrike cuda cypress cython dagster dask databricks
    datadog debian deepseek deno dependabot discord django docker dockerfile dropbox drupal dynatrace ebay elastic
    elasticsearch elixir emacs envoy erlang eslint etcd etsy expedia facebook fargate fastapi fastly fedex fedora figma
    firebase firefox flask flink fluentd flutter fortran gatsby gemini git github gitlab golang google gradio gradle
    grafana graphql grok groovy groq gunicorn hadoop haproxy hashicorp haskell helm heroku homebrew honeycomb huawei
    hubspot ikea instagram intel intellij ipad iphone istio jaeger java javascript jekyll jenkins jest jetbrains jinja
    jira json jupyter kafka keras keycloak kibana kinesis kotlin kube kubectl kubeflow kubelet kubernetes kustomize
    langchain langfuse langgraph laravel lenovo linkedin linux llama lodash logstash loki lua lucene lufthansa macbook
    mailchimp mastercard matlab matplotlib maven mellanox memcached microsoft minikube minio mistral mlflow mongo
    mongodb mozilla mypy mysql nagios netflix netlify nginx nike adidas nintendo nodejs nokia numpy nuxt nvidia okta
    ollama openai openshift openssl openstack opsgenie oracle pagerduty pandas paypal perl pinecone playwright podman
    polars postgres postgresql postman powershell presidio prisma prometheus protobuf pulumi puppeteer pydantic pylint
    pypi pytest python pytorch qdrant qualcomm quarkus qwen rabbitmq rancher realtek reddit redhat redis redshift
    redux renovate ryanair safari sagemaker salesforce samsung scala scikit scipy selenium sentry shopify siemens siri
    skype slack snowflake snyk solaris solr sonarqube sonnet sony spanward sphinx splunk spotify sqlite streamlit
    stripe supabase svelte swagger symfony systemd tableau tailscale tailwind tekton tensorflow terraform tesla thanos
    tomcat toyota traefik trello trino twilio typescript uber ubuntu uvicorn valkey venmo vercel verizon vite vmware
    vodafone vue walmart weaviate webpack whatsapp wikipedia windows wireshark wordpress xbox xcode xiaomi yahoo yaml
    youtube zabbix zapier zelle zendesk zipkin zookeeper asus bose dyson garmin logitech panasonic philips
"""
MODERN_WORDS = frozenset(_MODERN.split())
"""Words, tools and brands that a dictionary of 1934 lacks or that end as names do, and some of other languages."""

ASSISTANTS = frozenset({"claude", "gemini", "alexa", "siri", "cortana", "copilot", "llama", "grok", "mistral", "qwen"})

_NAMESAKES = """
    ada lovelace, alfa romeo, aston martin, baker hughes, barnes noble, bear stearns, berkshire hathaway, bill melinda,
    booz allen, calvin klein, carnegie mellon, charles schwab, charles gaulle, christian dior, credit suisse,
    dow jones, eddie bauer, edward jones, eli lilly, ernst young, estee lauder, fannie mae, franklin templeton,
    freddie mac, giorgio armani, goldman sachs, harley davidson, herman miller, hewlett packard, hugo boss,
    jack daniel, jimmy choo, john deere, john lewis, johns hopkins, kate spade, kimberly clark, lehman brothers,
    levi strauss, liberty mutual, lockheed martin, louis vuitton, marc jacobs, mercedes benz, merrill lynch,
    michael kors, morgan chase, morgan stanley, neiman marcus, northrop grumman, papa john, philip morris,
    ralph lauren, ray ban, raymond james, ritz carlton, rolls royce, ruby rails, sherwin williams, thomson reuters,
    tim hortons, tommy hilfiger, trader joe, walt disney, warner bros, wells fargo, yves saint,
    alice blue, bellman ford, diffie hellman, floyd warshall, jensen shannon, kullback leibler, lorem ipsum,
    mann whitney, monte carlo, naive bayes, navier stokes, reed solomon, runge kutta,
    ann arbor, baton rouge, chiang mai, chapel hill, palo alto, rio janeiro, tel aviv, virginia beach
"""
NAMESAKES = frozenset(" ".join(name.split()) for name in _NAMESAKES.split(","))
"""Well-known firms, methods and towns that are called as people are, by their first two words."""
