-- uses: clock

local function post(message)
  redis.call('ZADD', key.outbox, 'NX', now, cjson.encode(message))
  redis.call('ZREMRANGEBYRANK', key.outbox, 0, -100001)
end

local function notify(name, urls, alert, packed)
  if redis.call('ZSCORE', key.retired, name) then return end
  urls = cjson.decode(urls)
  if alert and urls.alerts[1] then post({alert, name, packed}) end
  if (not alert or alert == 'recovered') and urls.ping_url ~= cjson.null then
    post({'ping', name, ''})
  end
end
